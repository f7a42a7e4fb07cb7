"""A drawn calcium recording, and what a scientist would measure in it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

_PIXELS_PER_CELL, _RESTING, _FRAMES_PER_SPIKE, _DECAY = 230, 0.6, 80, 0.92
_LARGE, _QUIET_BEFORE, _NEAR = 1.4, 12, 16


class Recording(NamedTuple):
    movie: np.ndarray  # (frames, Y, X), with a mean of about 1
    centres: np.ndarray  # (cells, 2)
    regions: np.ndarray  # (cells, pixels): weights that average over each cell
    spikes: np.ndarray  # (frames, cells)

    def scaled(self, photons):
        return self._replace(movie=photons * self.movie)

    def traces(self, movie):
        return movie.reshape(len(movie), -1) @ self.regions.T


def firing_cells(frames, side, seed):
    """Cells of 6 to 10 px with dim nuclei fire on their own, over a textured ground that slowly glows."""
    rng, count = np.random.default_rng(seed), side**2 // _PIXELS_PER_CELL

    def field(shape, widths):
        values = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), widths)
        return values / values.std()

    centres, radii = rng.uniform(0, side, (count, 2)), rng.uniform(3, 5, (count, 1))
    pixels = np.indices((side, side)).reshape(2, 1, -1)
    squared = ((pixels - centres.T[..., None]) ** 2).sum(0) / radii**2
    bodies = np.float32(np.exp(-(squared**2) / 4) * (1 - np.exp(-2 * squared) / 2))
    spikes = rng.uniform(0.5, 2, (frames, count)) * (
        rng.integers(_FRAMES_PER_SPIKE, size=(frames, count)) == 0
    )
    activity = np.float32(_RESTING + signal.lfilter([1], [1, -_DECAY], spikes, 0))
    glow = ndimage.zoom(field((frames, side // 8, side // 8), (6, 2, 2)), (1, 8, 8), order=1)
    ground = 0.6 * np.exp(0.35 * field((side, side), 1.2)) * (1 + 0.15 * glow)
    inside = np.float32(bodies > 0.4)
    movie = (ground + (activity @ bodies).reshape(ground.shape)).clip(0)
    return Recording(movie, centres, inside / inside.sum(1, keepdims=True), spikes)


class TraceScores(NamedTuple):
    correlation: float  # of a cell's trace with its true one, on average
    height: float  # the share of large transients that shows in their first frame
    early: float  # and in the frame before
    added_likeness: float  # by how much neighbours' traces correlate more than they truly do


def trace_scores(movie, drawn):
    found, true = drawn.traces(movie), drawn.traces(drawn.movie)
    onsets = [
        (frame, cell)
        for frame, cell in np.argwhere(drawn.spikes > _LARGE)
        if frame > _QUIET_BEFORE and not drawn.spikes[frame - _QUIET_BEFORE : frame, cell].any()
    ]

    def rise(traces, after):
        return sum(
            traces[at + after, cell] - traces[at - _QUIET_BEFORE : at - 5, cell].mean() for at, cell in onsets
        )

    apart = np.linalg.norm(drawn.centres[:, None] - drawn.centres, axis=2)
    neighbours = (apart > 0) & (apart < _NEAR)
    return TraceScores(
        float(np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(found.T, true.T, strict=True)])),
        float(rise(found, 0) / rise(true, 0)),
        float((rise(found, -1) - rise(true, -1)) / rise(true, 0)),
        float((np.corrcoef(found.T) - np.corrcoef(true.T))[neighbours].mean()),
    )
