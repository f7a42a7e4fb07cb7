"""Fixed patterns found in a movie, and a calibrated camera, on simulated sensors."""

import numpy as np
from scipy import ndimage, signal

from benchmarks.common import DATA, Page, command_line, read
from sparsenb import NoiseModel, denoise
from sparsenb.api import run_for
from sparsenb.arrays.dispatch import plan_of
from sparsenb.engine.settings import Settings
from sparsenb.files import calibrate
from tests.scenes import cells, rms, rng, spot_grid

SIDE = 128
PLANE = (SIDE, SIDE)


def firing_cells(frames, count=60):
    """Round cells with calcium transients, on an even ground."""
    random, (y, x) = rng(1), np.indices(PLANE)
    radii = [np.hypot(y - a, x - b) / random.uniform(3, 5) for a, b in random.uniform(0, SIDE, (count, 2))]
    spikes = (random.random((count, frames)) < 0.012) * random.uniform(0.5, 2, (count, frames))
    shapes = np.exp(-(np.array(radii) ** 4) / 4)
    return 0.6 + np.einsum("kyx,kt->tyx", shapes, 0.6 + signal.lfilter([1], [1, -0.92], spikes))


def movies(frames):
    """Each with its name and its noise's sigma."""
    fine = ndimage.gaussian_filter(rng(2).normal(size=PLANE), 1.2)
    firing, photograph = firing_cells(frames), read(DATA / "set12" / "08.png")
    yield f"Firing cells, {frames} frames", 3 * firing, 2
    yield "The same on a still, fine texture", 3 * firing + 0.6 * fine / fine.std(), 2
    yield "A stack of 32 planes through cells", 10 * cells((32, *PLANE)), 1
    drift = [photograph[200 + 2 * step :, 200 + step :][:SIDE, :SIDE] for step in range(32)]
    yield "A drifting photograph, 32 frames", np.array(drift), 25
    yield "A still photograph, 32 frames", np.broadcast_to(drift[0], (32, *PLANE)), 25


def pattern_rows(frames):
    for name, clean, sigma in movies(frames):
        random, axes = rng(3), "ZYX" if "stack" in name else "TYX"
        plain = clean + sigma * random.normal(size=clean.shape)
        grain, hot = 0.5 * sigma * random.normal(size=PLANE), 20 * sigma * (random.random(PLANE) < 0.001)
        runs = (plain, True), (plain + hot, True), (plain + grain + hot, True), (plain + grain + hot, False)
        base, *errors = (
            rms(denoise(np.float32(movie), axes=axes, patterns=on) - clean) for movie, on in runs
        )
        best = rms(denoise(clean.mean(0) + grain, sigma=0.5 * sigma) - clean.mean(0))
        yield name, f"{base / sigma:.3f}", *(error / base for error in errors), f"{best / sigma:.3f}"


def false_alarm_rows(step):
    """How often a still scene without a pattern is said to have one."""
    scenes = {
        name: [read(path)[:256, :256] for path in sorted((DATA / folder).glob("*.png"))[::step]]
        for name, folder in (("Set12", "set12"), ("BSD68", "bsd68"))
    }
    scenes["Beads of s.d. 0.6 to 1.5 px"] = [
        height * spot_grid(width, SIDE, 16)[0] for width in (0.6, 1, 1.5) for height in (50, 250, 2500)
    ][::step]
    for name, stills in scenes.items():
        counts = []
        for sigma in (5, 25):
            noise = np.float32(sigma * rng(4).normal(size=(32, *stills[0].shape)))
            runs = (
                run_for(np.float32(still) + noise, Settings.of(axes="TYX", sigma=sigma), None)
                for still in stills
            )
            found = [maps for run in runs for maps in plan_of(run).fixed_patterns.values()]
            bad = sum(int(maps.bad.sum()) for maps in found if maps.bad is not None)
            counts += [sum(maps.offset is not None for maps in found), bad]
        yield name, len(stills), *counts


def camera_rows():
    shape, random = (256, 256), rng(5)
    even = {"gain": 2.0, "offset": 100.0, "read_noise": 3.0}
    loud = np.where(
        random.random(shape) < 0.03, random.uniform(6, 20, shape), 3 * random.lognormal(0, 0.15, shape)
    )
    cameras = {
        "Offsets differ by 2": (8, {"offset": 100 + 2 * random.normal(size=shape)}),
        "Gains differ by 3%, 300 electrons": (300, {"gain": 2 + 0.06 * random.normal(size=shape)}),
        "3% of the pixels have a read noise of 6 to 20": (8, {"read_noise": loud}),
        "One half has a read noise of 10": (8, {"read_noise": np.where(np.indices(shape)[1] < 128, 3.0, 10)}),
    }
    for name, (brightest, maps) in cameras.items():
        camera = even | maps

        def exposed(electrons, *frames, camera=camera):
            light, dark = random.poisson(electrons, (*frames, *shape)), random.normal(size=(*frames, *shape))
            return np.float32(camera["offset"] + camera["gain"] * light + camera["read_noise"] * dark)

        electrons, darks = 0.5 + brightest * cells(shape), exposed(0, 100)
        image, numbers = exposed(electrons), even | {"read_noise": rms(camera["read_noise"])}
        models = (
            None,
            NoiseModel.camera(**numbers),
            calibrate(darks),
            calibrate(darks, exposed(2000, 20)),
            NoiseModel.camera(**camera),
        )
        yield name, *(rms(denoise(image, noise=model) - (100 + 2 * electrons)) for model in models)


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="patterns, false-alarms or camera; by default, all")
    options = parser.parse_args()
    over = ["With hot pixels, over that", "With the pattern too", "The same, `patterns=False`"]
    alarms = [f"{what}, σ = {sigma}" for sigma in (5, 25) for what in ("Patterns", "Bad pixels")]
    tables = {
        "patterns": (
            ["Scene", "Error without faults, σ", *over, "What the pattern hides, σ"],
            pattern_rows(32 if options.trial else 256),
        ),
        "false-alarms": (["Still scenes", "Count", *alarms], false_alarm_rows(12 if options.trial else 1)),
        "camera": (
            ["Camera", "Estimated", "Its typical numbers", "Darks", "Darks and flats", "Its true maps"],
            camera_rows(),
        ),
    }
    Page("sensor", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
