"""How a movie's frames fall into runs, and each run into stretches. It follows from the shape alone."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

from sparsenb.geometry.axes import Layout
from sparsenb.geometry.tiling import Window

_FEWEST_FRAMES, _FEWEST_VOLUMES = 16, 3  # fewer frames than that all help each other anyway
_LONGEST_RUN, _RUN_PIXELS = 1024, 2**28
_SHORTEST_RUN, _SHORTEST_RUN_OF_VOLUMES = 256, 16  # that is chosen for large frames
_STRETCH = 16  # frames
_FOR_SHORT_RUNS = (5, 8), (1, 4)  # shorter stretches, and up to how many of them. Few would hide shaking


@dataclass(frozen=True)
class Runs:
    """Runs are as good as equal, and so are stretches. These are numbered through the whole movie."""

    axis: int
    frames: int
    count: int
    stretches_each: int

    @classmethod
    def of(cls, layout: Layout) -> Self | None:
        """None unless the image is a movie, and long enough."""
        frames, depth = layout.size_of("T"), layout.size_of("Z")
        if frames < (_FEWEST_FRAMES if depth == 1 else _FEWEST_VOLUMES):
            return None
        affordable = _RUN_PIXELS // math.prod(map(layout.size_of, "ZYX"))
        longest = max(min(affordable, _LONGEST_RUN), _SHORTEST_RUN // depth, _SHORTEST_RUN_OF_VOLUMES)
        count = -(-frames // longest)
        length = frames // count
        stretches = max(length // _STRETCH, *(min(length // short, most) for short, most in _FOR_SHORT_RUNS))
        return cls(layout.axes.index("T"), frames, count, stretches)

    @property
    def stretch_count(self) -> int:
        return self.count * self.stretches_each

    def frames_of(self, stretches: range) -> range:
        first, last = (edge * self.frames // self.stretch_count for edge in (stretches.start, stretches.stop))
        return range(first, last)

    def stretch_at(self, frame: int) -> int:
        return ((frame + 1) * self.stretch_count - 1) // self.frames

    def run_at(self, frame: int) -> range:
        """The stretches of the frame's run."""
        first = self.stretch_at(frame) // self.stretches_each * self.stretches_each
        return range(first, first + self.stretches_each)

    @property
    def edges(self) -> list[int]:
        """Where each run starts, and the last one stops."""
        return [run * self.frames // self.count for run in range(self.count + 1)]

    @property
    def lengths(self) -> list[int]:
        return [stop - start for start, stop in itertools.pairwise(self.edges)]

    def in_whole_stretches(self, about: int) -> tuple[int, ...]:
        """The lengths of parts of about so many frames, none of which lies in two runs."""
        stretch = self.frames // self.stretch_count
        parts = -(-self.stretches_each // max(round(about / stretch), 1))  # of each run
        edges = [part * self.stretches_each // parts for part in range(parts * self.count + 1)]
        return tuple(len(self.frames_of(range(*ends))) for ends in itertools.pairwise(edges))

    def stretches_in(self, frames: slice) -> range:
        return range(self.stretch_at(frames.start), self.stretch_at(frames.stop - 1) + 1)

    def split(self, window: Window) -> list[Window]:
        """The window's part in each run."""
        start, stop = window[self.axis].start, window[self.axis].stop
        edges = [start, *(edge for edge in self.edges if start < edge < stop), stop]
        return [self.during(range(*ends), window) for ends in itertools.pairwise(edges)]

    def during(self, times: range, window: Window) -> Window:
        """The same place at other times."""
        return (*window[: self.axis], slice(times.start, times.stop), *window[self.axis + 1 :])
