"""Fit the network that finds shadows and curtains: `python -m training.stripes`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional

from sparsenb.patterns.stripes.evidence import FEATURES, RUN, evidence_of
from sparsenb.patterns.stripes.network import LARGEST, LEVELS, OUTPUT_UNIT, PATH
from sparsenb.support.weights import FORMAT_VERSION, read_weights
from training import drawings
from training.drawings import field, log_uniform
from training.photographs import photograph
from training.pools import kept
from training.soap import Soap

_SIDE, _WIDTH = 448, 192  # of a drawn scene, and of the part of it in one example
_ROWS = _SIDE // RUN
_SCENES, _SHADOWS = 400, 3000
_BATCH, _DECAY = 8, 0.05
_UNSEEN = 0.012**2  # a relative error that noise would hide


class Phase(NamedTuple):
    seed: int
    steps: int
    rate: float
    steps_to_no_rate: int
    draw: Callable


def draw_scene(rng):
    """Light with a mean of 1."""
    kind = rng.choice(6, p=[0.3, 0.2, 0.22, 0.1, 0.13, 0.05])
    if kind == 2:
        light = photograph(rng, _SIDE).clip(0) + rng.uniform(0, 30)
    elif kind == 3:
        light = drawings.dead_leaves(rng, _SIDE)
        light = (light - np.quantile(light, 0.01)).clip(0) + log_uniform(rng, 5, 200)
    elif kind == 4:
        light = _stained_block(rng)
    else:
        light = {0: drawings.fluorescence, 1: drawings.dense_tissue, 5: drawings.spots}[kind](rng, _SIDE)
    return np.float32(light / light.mean())


def _stained_block(rng):
    """Flat compartments, with or without dark membranes between them."""
    shape = (_SIDE, _SIDE)
    outline = field(rng, shape, log_uniform(rng, 3, 25))
    compartment = np.digitize(outline, np.sort(rng.normal(0, 1, rng.integers(1, 4))))
    light = np.exp(rng.normal(0, log_uniform(rng, 0.1, 1), 4))[compartment]
    light *= 1 - rng.choice([0, 0.4, 0.7]) * (abs(outline) < 0.1)
    light *= np.exp(log_uniform(rng, 0.005, 0.2) * field(rng, shape, log_uniform(rng, 1, 5)))
    return drawings.blur(light, rng.uniform(0.7, 2))


def draw_specimens(rng, count):
    return {"scenes": np.float16([draw_scene(rng) for _ in range(count)])}


def _cast(rng, y, x):
    """The logarithm of what absorbers let through. Each shadow starts somewhere, and may fade or end."""
    width, depth = log_uniform(rng, 0.6, 7), log_uniform(rng, 0.07, 0.7)
    count = 1 + rng.poisson(_WIDTH / (width + 1) * log_uniform(rng, 0.03, 0.9))
    widths = (width * np.exp(rng.normal(0, rng.uniform(0.1, 0.6), (count, 1, 1)))).clip(0.4, 14)
    depths = (depth * rng.uniform(rng.uniform(0, 0.7), 1.3, (count, 1, 1))).clip(0, 0.85)
    starts = rng.uniform(-rng.choice([0, 0.3, 1, 10]), 0.9, (count, 1, 1)) * _SIDE
    lengths = log_uniform(rng, 100, 700) * np.exp(rng.normal(0, 0.4, (count, 1, 1)))
    onset, past = log_uniform(rng, 0.5, 30), np.float32(y - starts)
    along = (0.5 + past / (4 * onset)).clip(0, 1)
    ending = rng.choice(4, p=[0.4, 0.25, 0.25, 0.1])
    if ending == 1:
        along = along * np.exp(-past.clip(0, y.max()) / lengths)
    elif ending == 2:
        along = along * (0.5 + (lengths - past % (2 * _SIDE)) / (4 * onset)).clip(0, 1)
    elif ending == 3:
        along = np.exp(-(((y - starts % _SIDE) / (0.4 * lengths)) ** 2) / 2)
    if rng.random() < 0.2:  # they widen, and pale as they do
        spread = 1 + past.clip(0, y.max()) / log_uniform(rng, 200, 1000)
        widths, along = widths * spread, along / spread ** rng.random()
    across = np.float32(x - rng.uniform(-10, _WIDTH + 10, (count, 1, 1))) / np.float32(widths)
    squares = np.minimum(across * across, 50)
    outline = rng.choice(3, p=[0.6, 0.25, 0.15])
    if outline == 1:
        profile = (0.5 + (1.2 - abs(across)) * np.float32(widths / rng.uniform(0.5, 2.5))).clip(0, 1)
    else:  # refraction puts some of the light beside the shadow
        profile = np.exp(-squares / 2) * (1 - (outline == 2) * np.float32(rng.uniform(0.3, 1)) * squares)
    if rng.random() < 0.15:  # some focus the light
        depths = depths * rng.choice([1, -0.8], (count, 1, 1))
    return np.log(1 - np.float32(depths * along) * profile).sum(0).clip(-2.3, 1)


def _curtains(rng, y, x):
    """Ripples that brighten as much as they darken."""
    length, shape = log_uniform(rng, 30, 800) / RUN, (4 * _ROWS, 256)
    ripples = sum(
        rng.random() * field(rng, shape, (length * rng.uniform(0.7, 1.4), log_uniform(rng, 0.5, 5)))[:_ROWS]
        for _ in range(rng.integers(1, 3))
    )
    ripples = ndimage.map_coordinates(ripples, np.broadcast_arrays(y // RUN, x + 32), order=1, mode="wrap")
    ripples /= ripples.std()
    if rng.random() < 0.3:  # they start below an edge
        edge = _SIDE * (rng.uniform(0, 0.6) + 0.2 * field(rng, (1, _WIDTH), (1, log_uniform(rng, 3, 60))))
        ripples *= (0.5 + (y - edge) / log_uniform(rng, 2, 100)).clip(0, 1)
    return log_uniform(rng, 0.025, 0.3) * ripples


def draw_shadows(rng, count, odds=(0.62, 0.22, 0.1, 0.06)):
    """Logarithms of gains, for each run. Most lie along the axis, since the tilt is taken out beforehand."""
    shadows = []
    y, x = RUN * np.arange(_ROWS)[:, None] + (RUN - 1) / 2, np.arange(_WIDTH)[None]
    for _ in range(count):
        degrees = rng.choice([0, 0.25, 1], p=[0.55, 0.33, 0.12]) * rng.normal()
        tilted = x - math.radians(degrees) * (y - _SIDE / 2) if degrees else x
        kinds = [[_cast], [_curtains], [_cast, _cast], [_cast, _curtains]][rng.choice(4, p=odds)]
        shadows.append(sum(kind(rng, y, tilted) for kind in kinds) / len(kinds) ** 0.5)
    return {"shadows": np.float16(shadows)}


def draw_more_curtains(rng, count):
    return draw_shadows(rng, count, (0.45, 0.43, 0.07, 0.05))


_PHASES = (
    Phase(0, 4000, 3e-3, 12_000, draw_shadows),
    Phase(1, 5000, 2e-3, 5000, draw_shadows),
    Phase(2, 4000, 1.2e-3, 4000, draw_more_curtains),
)


def example(rng, scenes, shadows):
    """The evidence; and for each two runs their light without shadows, and the logarithm of their gain."""

    def flipped(values):
        return np.float32(values[:: rng.choice([1, -1]), :: rng.choice([1, -1])])

    scene, left = scenes[rng.integers(len(scenes))], rng.integers(_SIDE - _WIDTH)
    scene = flipped((scene.T if rng.random() < 0.5 else scene)[:, left : left + _WIDTH])
    light = scene.reshape(_ROWS, RUN, _WIDTH).mean(1).clip(1e-4) ** np.float32(np.exp(rng.normal(0, 0.25)))
    light += np.float32(rng.choice([0, log_uniform(rng, 0.03, 1)]))
    light /= light.mean()
    gain = flipped(shadows[rng.integers(len(shadows))]) * np.float32(rng.uniform(0.7, 1.2))
    gain *= rng.random() > 0.07
    runs = light * np.exp(gain)
    shot, read = (np.float32(log_uniform(rng, 0.004, most) ** 2 / RUN) for most in (0.6, 0.35))
    runs += np.sqrt(shot * runs + read) * rng.standard_normal(runs.shape, np.float32)
    runs += np.float32(rng.choice([0, 0, log_uniform(rng, 0.01, 0.4)]))  # an offset that was not found
    known = np.ones((_ROWS // 2, _WIDTH), np.float32)
    if rng.random() < 0.3:
        known[rng.integers(12, len(known)) :] = known[:, _WIDTH - rng.integers(24) :] = 0
    if rng.random() < 0.1:
        known *= field(rng, known.shape, np.multiply((1, 8), log_uniform(rng, 0.1, 6))) < rng.uniform(0.5, 2)
    evidence = evidence_of(runs / np.float32(log_uniform(rng, 0.006, 0.15)), known, np)
    return evidence, (light[::2] + light[1::2]) / 2, (gain[::2] + gain[1::2]) / 2


class Block(nn.Module):
    def __init__(self, channels, radius):
        super().__init__()
        self.radius, tall = radius, int(radius == 1)
        self.gate = nn.Conv2d(channels, channels, 1)
        self.filter = nn.Conv2d(channels, channels, (1 + 2 * tall, 3), padding=(tall, 1))
        nn.init.constant_(self.gate.bias, 0.5 if radius < 2 else 0)

    def forward(self, values, known):
        gate, held = self.gate(values), functional.hardtanh(values, -LARGEST, LARGEST)
        if self.radius < 2:
            return values + self.filter(held * (functional.hardtanh(gate, 0, 1) * known))
        weights = functional.hardtanh(gate, -LARGEST, LARGEST).exp() * known
        total, weight = (
            functional.avg_pool2d(each, (2 * self.radius + 1, 1), 1, (self.radius, 0), divisor_override=1)
            for each in (weights * held, weights)
        )
        return values + self.filter(total / (weight + 1) * known)


class Network(nn.Module):
    """What `network.log_gains` computes."""

    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList()
        for index, level in enumerate(LEVELS):
            finer = LEVELS[index - 1].channels if index else FEATURES
            parts = {
                "fold": nn.Conv2d(finer, level.channels, level.fold, level.fold),
                "down": nn.ModuleList(Block(level.channels, radius) for radius in level.down),
                "up": nn.ModuleList(Block(level.channels, radius) for radius in level.up),
                "unfold": nn.ConvTranspose2d(level.channels, finer if index else 1, level.fold, level.fold),
            }
            self.levels.append(nn.ModuleDict(parts))
        for values in self.levels[0]["unfold"].parameters():
            nn.init.zeros_(values)

    def forward(self, values, known, depth=0):
        parts, fold = self.levels[depth], LEVELS[depth].fold
        values, known = parts["fold"](values * known), functional.max_pool2d(known, fold)
        for block in parts["down"]:
            values = block(values, known)
        if depth + 1 < len(LEVELS):
            values = values + self(values, known, depth + 1)
        for block in parts["up"]:
            values = block(values, known)
        return parts["unfold"](values)


def loss_of(found, truth, light, known):
    """Each example's error in decibels, with a little weight on the dark parts too."""
    weights = known * (light**2 + 0.1)
    errors = (weights * (found - truth) ** 2).sum((1, 2)) / (weights.sum((1, 2)) + 1e-6)
    return 10 * (errors + _UNSEEN).log10()


def train(phase, path):
    """All but the first phase start from the weights at `path`."""
    torch.manual_seed(0)
    rng, network = np.random.default_rng(phase.seed), Network().to(memory_format=torch.channels_last)
    if phase != _PHASES[0]:
        network.load_state_dict({name: torch.tensor(values) for name, values in read_weights(path).items()})
    pools = kept(draw_specimens, 0, _SCENES) | kept(phase.draw, phase.seed, _SHADOWS)
    # SOAP takes matrices, so it moves flat copies of the filters.
    filters = list(network.parameters())
    matrices = [values.detach().reshape(1, len(values), -1).clone() for values in filters]
    optimiser, gains = Soap(matrices), []
    for step in range(1, phase.steps + 1):
        batch = zip(*(example(rng, **pools) for _ in range(_BATCH)), strict=True)
        evidence, light, truth = (torch.from_numpy(np.array(part, np.float32)) for part in batch)
        known = evidence[:, -1:].contiguous()
        found = OUTPUT_UNIT * network(evidence.contiguous(memory_format=torch.channels_last), known)[:, 0]
        loss = loss_of(found, truth, light, known[:, 0]).mean()
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(filters, 10.0)
        for matrix, values in zip(matrices, filters, strict=True):
            matrix.grad = values.grad.reshape(matrix.shape)
        rate = phase.rate * min(step / 100, 1) * (1.005 - step / phase.steps_to_no_rate)
        optimiser.step(rate)
        with torch.no_grad():
            for matrix, values in zip(matrices, filters, strict=True):
                values.copy_(matrix.mul_(1 - _DECAY * rate).view(values.shape))
            gains.append((loss_of(0, truth, light, known[:, 0]).mean() - loss).item())
        if step % 250 == 0:
            print(f"step {step}: {np.mean(gains[-250:]):.2f} dB better than the input", flush=True)
    weights = {name: values.half().numpy() for name, values in network.state_dict().items()}
    np.savez(path, version=FORMAT_VERSION, **weights)


def main():
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for phase in _PHASES:
        train(phase, PATH)


if __name__ == "__main__":
    main()
