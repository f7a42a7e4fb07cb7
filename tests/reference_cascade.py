"""The cascade in plain float64 NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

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


def bend_of(image, noise, w):
    distance = abs(np.subtract.outer(range(len(image)), range(len(image))))
    shares = np.r_[0, w["taps"], np.zeros(len(image))][distance]
    return np.tensordot(shares / shares.sum(1, keepdims=True), image - w["trust"] * noise, 1) - (
        image - noise
    )


def run_stage(image, noise, carried, lags, w):
    y, x = np.divmod(np.arange(64), 8)
    covariance, shift = lags[y[:, None] - y + 7, x[:, None] - x + 7], w["shift"].astype(int)
    sigma = np.sqrt(np.diag(w["analysis"] @ covariance @ w["analysis"].T) + 1e-4)

    def analyse(values):
        return patches(values, shift) @ w["analysis"].T / sigma

    data, removed = analyse(image) * NOT_MEAN, analyse(noise)
    code = data - removed
    features = [squash(code), squash(data)]
    if "taps" in w:
        bend = analyse(bend_of(image, noise, w))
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


def noise_in(name, image, autocovariance):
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
        noise, hidden = run_stage(image, noise, hidden, lags, w)
    return noise
