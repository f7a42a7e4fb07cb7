"""Score the estimator's margins by whole blind runs on simulated instruments: `python -m training.trials`."""

import logging
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np

from sparsenb import denoise
from training.exposures import Exposures, scenes
from training.judges import in_parallel

_SEEDS, _TRIALS_PER_SEED = range(3000, 3010), 200  # no network is fitted on these
_MOST_WINDOWS = 7
_HARM_COUNTS = 3  # times as much as a gain
_CHOICES = {
    "sparsenb.noise.estimate.bounds._CAUTION": (0, 1.5, 2.5, 3.5, 5),
    "sparsenb.noise.estimate.measure._MAYBE_SCENE": (0.2, 0.3, 0.4, np.inf),
    "sparsenb.engine.plan._SMOOTH_MARGIN": (1, 1.05, 1.1, 1.2),
}


def trials(seed):
    """Pairs of a clean and a noisy batch."""
    exposures, count = Exposures(np.random.default_rng(seed), scenes()), 0
    while count < _TRIALS_PER_SEED:
        exposure = exposures.draw()
        is_an_image = exposure.residue is None and exposure.missing is None and not exposure.radar
        if is_an_image and (exposure.noisy != exposure.clean).any():
            count += 1
            yield exposure.clean[:_MOST_WINDOWS], exposure.noisy[:_MOST_WINDOWS]


def gain(clean, noisy, constants):
    """In dB, with these constants in place of the package's."""
    with ExitStack() as stack:
        for name, value in constants.items():
            stack.enter_context(patch(name, value))
        result = denoise(noisy, axes="IYX", method="fast")
    before, after = (np.mean(np.square(values - clean, dtype=float)) + 1e-30 for values in (noisy, result))
    return np.clip(10 * np.log10(before / after), -10, 20)


def gains(changes, seed):
    logging.disable()
    return [[gain(*trial, constants) for constants in changes] for trial in trials(seed)]


def main():
    scenes()  # once, for all processes
    changes = [{}] + [{name: value} for name, values in _CHOICES.items() for value in values]
    found = np.concatenate(in_parallel(partial(gains, changes), _SEEDS)).T
    print("Score  Mean gain  Over 1 dB worse")
    for constants, own in zip(changes, found, strict=True):
        score = np.where(own < 0, _HARM_COUNTS * own, own).mean()
        print(f"{score:5.2f}  {own.mean():6.2f} dB  {np.mean(own < -1):15.1%}  {constants or 'as it is'}")


if __name__ == "__main__":
    main()
