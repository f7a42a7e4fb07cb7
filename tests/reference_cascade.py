"""The cascade in plain float64 NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

from sparsenb.kernels.cpu import ops
from sparsenb.kernels.formulas.motion import CHANGED, CLEAR, LOST
from sparsenb.methods.learned.motion import Motion
from sparsenb.methods.learned.weights import load_stages

NOT_MEAN = np.arange(64) > 0


def squash(x):
    return abs(x) / (abs(x) + 2)


def fade(x):
    return x * np.maximum(1 - (x / 12) ** 2, 0)


def gate(x):
    x = np.clip(x, -1, 1)
    return 0.5 + 0.75 * x - 0.25 * x**3


def halve(image):
    even = np.pad(image, [(0, 0), (0, image.shape[1] % 2), (0, image.shape[2] % 2)], "edge")
    return even.reshape(len(even), even.shape[1] // 2, 2, -1, 2).mean((2, 4))


def patches(image, shift):
    margins = [(4 + s, 8 - s + -side % 4) for s, side in zip(shift, image.shape[1:], strict=True)]
    windows = sliding_window_view(np.pad(image, [(0, 0), *margins], "reflect"), (8, 8), (1, 2))[:, ::4, ::4]
    return windows.reshape(*windows.shape[:3], 64)


def overlap_add(parts, shift, shape):
    planes, rows, columns, _ = parts.shape
    total = np.zeros((planes, 4 * rows + 4, 4 * columns + 4))
    for y, x in np.ndindex(8, 8):
        total[:, y : y + 4 * rows : 4, x : x + 4 * columns : 4] += parts[..., 8 * y + x]
    return total[:, 4 + shift[0] :, 4 + shift[1] :][:, : shape[1], : shape[2]]


def taken_from(plane, dy, dx):
    """The plane at (y + dy, x + dx), and where that lies inside it."""
    inside = []
    for shift in (dy, dx):
        places = np.arange(len(plane)) + shift
        taps = np.floor(places)[:, None] + np.arange(-2, 4)
        weights = np.sinc(taps - places[:, None]) * np.sinc((taps - places[:, None]) / 3)
        inside.append((places >= -0.5) & (places < len(plane) - 0.5))
        plane = np.einsum(
            "yk,ykx->xy",
            weights / weights.sum(1, keepdims=True),
            plane.take(taps.astype(int), 0, mode="clip"),
        )
    return plane, np.outer(*inside)


def bend_of(image, noise, w, motion=None):
    distance = abs(np.subtract.outer(range(len(image)), range(len(image))))
    shares, estimates = np.r_[0, w["taps"], np.zeros(len(image))][distance], image - w["trust"] * noise
    others = np.tensordot(shares / shares.sum(1, keepdims=True), estimates, 1)
    level, radius = int(w["level"]), len(w["taps"])
    for plane, row, column in np.ndindex(motion.shape[:3]) if motion is not None and level < 2 else ():
        steps, side = motion[:, row, column].astype(int), 16 >> level
        region = np.s_[side * row : side * (row + 1), side * column : side * (column + 1)]
        evidence = steps[max(plane - radius, 0) + 1 : plane + radius + 1, 2]
        moves = evidence.clip(0).sum() >= CLEAR
        if not moves and CHANGED in evidence:
            continue
        total, weight = np.zeros((2, *image.shape[1:]))
        for other in np.flatnonzero(shares[plane]):
            between = steps[min(plane, other) + 1 : max(plane, other) + 1]
            shift = moves * np.sign(other - plane) * between[:, :2].sum(0)
            if LOST not in between[:, 2] and abs(shift).max() <= 32 * max(7, 3 * radius + 1):
                values, inside = taken_from(estimates[other], *(shift >> level) / 32)
                total, weight = (
                    total + shares[plane, other] * inside * values,
                    weight + shares[plane, other] * inside,
                )
        np.divide(total[region], weight[region], out=others[plane][region], where=weight[region] > 0)
    return others - (image - noise)


def run_stage(image, noise, carried, lags, w, motion):
    y, x = np.divmod(np.arange(64), 8)
    covariance, shift = lags[y[:, None] - y + 7, x[:, None] - x + 7], w["shift"].astype(int)
    sigma = np.sqrt(np.diag(w["analysis"] @ covariance @ w["analysis"].T) + 1e-4)

    def analyse(values):
        return patches(values, shift) @ w["analysis"].T / sigma

    data, removed = analyse(image) * NOT_MEAN, analyse(noise)
    code = data - removed
    features = [squash(code), squash(data)]
    if "taps" in w:
        bend = analyse(bend_of(image, noise, w, motion))
        features += [squash(code + w["blend"] * bend), squash(bend)]
    own = np.concatenate(features, -1) @ w["mix"] + w["bias"] + w["carry"] * carried
    own = np.maximum(own + (np.log(sigma) - np.log(sigma).mean()) @ w["colour"], 0)
    around = sliding_window_view(np.pad(own, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    hidden = np.maximum((around * w["context"].T.reshape(-1, 3, 3)).sum((-2, -1)) + w["context_bias"], 0)
    drives, direct = (
        hidden @ w["heads"] + w["head_bias"],
        np.array(features) * w["direct"][:, None, None, None],
    )
    pulled = gate(drives[..., 64:] + direct[3]) * fade(bend) if "taps" in w else 0
    of_code, of_removed, restored = w["blends"]
    cut = 1 - gate(drives[..., :64] + direct[:3].sum(0))
    step = (
        cut * (of_code * fade(code + pulled * NOT_MEAN) + of_removed * removed) - restored * removed - pulled
    )
    return noise + overlap_add((step * sigma) @ w["synthesis"], shift, image.shape), hidden


def motion_in(image, lags):
    """As the package finds it. tests/test_motion.py compares that with the truth."""
    found = Motion(np.ascontiguousarray(image, np.float32), len(image), lags, ops)
    found.extend(range(len(image)))
    return found.shifts


def noise_in(name, image, autocovariance):
    if not name.endswith("stack"):
        return cascade(name, image, autocovariance, None)
    motion = motion_in(image, autocovariance)
    is_lost = np.pad(motion[1:, :, :, 2] == LOST, [(1, 1), (0, 0), (0, 0)], constant_values=True)
    is_alone = (is_lost[1:] & is_lost[:-1]).repeat(16, 1).repeat(16, 2)[:, : image.shape[1], : image.shape[2]]
    noise = cascade(name, image, autocovariance, motion)
    return noise + 0.75 * is_alone * (noise_in(name.replace("stack", "plane"), image, autocovariance) - noise)


def cascade(name, image, autocovariance, motion):
    stages, pyramid = load_stages(name), [(image.astype(float), autocovariance)]
    for _ in range(int(stages[0]["level"])):
        image, lags = pyramid[-1]
        smoothed = signal.convolve2d(np.pad(lags, 8), np.outer([1, 2, 1], [1, 2, 1]) / 16, "valid")
        pyramid.append((halve(image), smoothed[::2, ::2]))
    noise, hidden, level = np.zeros_like(pyramid[-1][0]), 0, len(pyramid) - 1
    for w in stages:
        image, lags = pyramid[int(w["level"])]
        if w["level"] < level:
            level, (_, height, width) = level - 1, image.shape
            noise = ndimage.zoom(noise, (1, 2, 2), order=1, mode="nearest", grid_mode=True)[
                :, :height, :width
            ]
            rows, columns = ((np.arange(-(-side // 4) + 2) + 1) // 2 for side in (height, width))
            hidden = hidden[:, rows][:, :, columns]
        noise, hidden = run_stage(image, noise, hidden, lags, w, motion)
    return noise
