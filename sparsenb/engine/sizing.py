"""How large a part of an image to work on at once, for every interface. No size here changes a result.

A *tile* is what one task returns. It is denoised in *pieces*, which bound the memory of the work itself.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from sparsenb.engine.costs import costly_halo, soonest, times_with, work_cost
from sparsenb.engine.footprint import lets_planes_go, window_shape, work_bytes
from sparsenb.engine.job import Job
from sparsenb.engine.shared_stripes import stripes_bytes
from sparsenb.geometry import tiling
from sparsenb.geometry.fields import FIELD, RIM
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.devices import choose
from sparsenb.support.array_types import Shape

# A task takes less than this while its halo stays a small part of its tile.
TASK_BYTES = 416 * 2**20
_USUAL_TASK_BYTES = 192 * 2**20
_USUAL_READ_PER_PIXEL, _USUAL_READ_IN_A_MOVIE = 1.5, 1.2  # the frames around a tile are half denoised
_AMPLE_PLANE = 2048**2  # pixels of a tile whose halo costs little, however wide it might be
_PLANE_WORK_BYTES, _WORK_BYTES = 110 * 2**20, 480 * 2**20  # for a piece: of single planes, and of the rest
# Below this many pixels, most of the work would go to the halo.
_USEFUL_PLANE_PIXELS, _USEFUL_STACK_PIXELS = 192**2, 10 * 256**2
_USEFUL_PLANES, _USEFUL_VOLUMES, _MOST_TIMES_USUAL = 32, 4, 5
_READING_COST, _COPYING_COST = 0.06, 0.01  # of a pixel, over the cost of denoising it
_WORTH_A_TASK = 2**19  # elements
_TILES_PER_THREAD = 16  # so that waiting for the last one is a small part of the run

_LAZY_TASK_BYTES, _LARGEST_LAZY_TILE = 2**30, 2**26  # and its elements
_LAZY_TASK_COST = 2**15  # in pixels: what any task takes
_ABOUT_AS_SOON, _CLEARLY_SLOWER = 1.025, 1.1

_SMALLEST_GPU_TILE = 2**24  # elements. With fewer, a GPU waits for the host's launches
_TIMES_USUAL_FOR_A_GPU = 3
_BYTES_ON_THE_WAY_TO_A_GPU = 2**26  # the work itself is in the GPU's memory


class Storage(NamedTuple):
    """The chunks in which a file's pixels are `read`, and those of which a task must write whole ones."""

    read: Shape
    written: Shape | None = None


def usual_task_bytes(job: Job, storage: Storage | None = None) -> int:
    """The most that a task gets by default: more if it would otherwise be mostly halo, as in a wide movie."""
    if job.device != "cpu":
        return _TIMES_USUAL_FOR_A_GPU * TASK_BYTES
    if not (job.runs or any(job.fields.is_cut)):
        return TASK_BYTES
    return min(max(task_bytes(job, _useful_field(job), storage), TASK_BYTES), _MOST_TIMES_USUAL * TASK_BYTES)


def task_bytes(job: Job, tile: Sequence[int], storage: Storage | None = None) -> int:
    """About the peak memory of reading, denoising and writing one tile."""
    window = math.prod(window_shape(job, tile))
    read = window * (job.dtype.itemsize + 1)  # with a mask
    if storage:  # decoded chunks are kept for the next window. Far larger ones are unpacked to disk instead.
        read += 2 * min(math.prod(storage.read), 3 * window) * job.dtype.itemsize
    stretch = 0
    if runs := job.runs:
        frame = window // window_shape(job, tile)[runs.axis]
        read += runs.stretches_each * frame * job.result_dtype.itemsize
        frames = -(-runs.frames // runs.stretch_count)
        stretch = frames * frame * (job.dtype.itemsize + 1)  # on its way to a mean
    if job.settings.stripes:
        read += stripes_bytes(job.layout.to_canonical(window_shape(job, tile), 1))
    result = math.prod(tile) * job.result_dtype.itemsize
    work = work_bytes(job, piece_shape(job, tile)) if job.device == "cpu" else _BYTES_ON_THE_WAY_TO_A_GPU
    # The result is converted and halved once the work's memory is free.
    return read + result + max(work, result, stretch)


def pieces(job: Job, core: Window, threads: int = 1, *, all_at_once: bool = False) -> list[Window]:
    """Those that `core` is denoised in. The largest come first, so that threads end together."""
    shape = piece_shape(job, tiling.shape_of(core), threads, all_at_once=all_at_once)
    found = [piece for field in job.fields.split(core) for piece in tiling.split(field, shape, job.alignment)]
    return sorted(found, key=lambda piece: -math.prod(tiling.shape_of(piece)))


def piece_shape(job: Job, core: Sequence[int], threads: int = 1, *, all_at_once: bool = False) -> Shape:
    """The pieces that a core is denoised in, by this many threads."""
    limit = _PLANE_WORK_BYTES if _is_single_plane(job) else _WORK_BYTES
    limit *= choose(job.device).kernels("ops").WORK_SCALE

    if any(job.fields.is_cut):
        limit = min(max(work_bytes(job, _useful_field(job)), limit), 2 * limit)

    if all_at_once and lets_planes_go(job):  # `task_bytes` could not know, so take little more than it said
        limit = min(limit, max(work_bytes(job, piece_shape(job, core)), 2 * math.prod(core)))

    def fits(piece: Shape) -> bool:
        needed = work_bytes(job, piece, all_at_once=all_at_once) + _copied_to_a_gpu(job, piece)
        return needed <= limit or _useful_size(job, piece) <= 1

    in_one_field, steps = tuple(map(min, core, job.fields.sides)), _with_all_bands(job, job.alignment)
    largest = next(_fitting(fits, _divisions(job, in_one_field, steps)))
    for axis, side in enumerate(in_one_field):  # some cuts save hardly any memory, as along a stack
        if largest[axis] < side and fits(uncut := (*largest[:axis], side, *largest[axis + 1 :])):
            largest = uncut
    shapes = (tuple(map(min, largest, shape)) for shape in _divisions(job, in_one_field, steps))
    return soonest(core, shapes, threads, partial(work_cost, job))


def tile_shape(job: Job, most_bytes: int, threads: int = 1, storage: Storage | None = None) -> Shape:
    """The tile for tasks that peak below `most_bytes`.

    A tile never shrinks so far that the halo is nearly all of its memory and time, nor below the chunks that
    it must write. It may then need more: `task_bytes` tells.
    """

    def fits(tile: Shape) -> bool:
        images = math.prod(job.layout.to_canonical(tile, 1)[:-4])  # such as channels, which share no halo
        return task_bytes(job, tile, storage) <= most_bytes or images * _useful_size(job, tile) <= 1 / 3

    def is_worth_cutting(tile: Shape, smaller: Shape) -> bool:
        if _is_single_plane(job) and _plane_pixels(job, smaller) >= _AMPLE_PLANE:
            return True
        read_per_pixel = math.prod(window_shape(job, smaller)) / math.prod(smaller)
        if read_per_pixel > (_USUAL_READ_IN_A_MOVIE if job.runs else _USUAL_READ_PER_PIXEL):
            return False
        if task_bytes(job, tile, storage) > _USUAL_TASK_BYTES:
            return True
        are_few = tiling.tile_count(job.shape, tile) < _TILES_PER_THREAD * threads
        at_once = math.prod(job.layout.to_canonical(piece_shape(job, tile), 1)[-4:])
        return are_few and math.prod(smaller) >= max(at_once, _WORTH_A_TASK)

    tiles = _keeping_busy(job, _fitting(fits, _tiles_to_try(job, storage)))
    tile = next(tiles)
    while (smaller := next(tiles, None)) and is_worth_cutting(tile, smaller):
        tile = smaller
    remaining = itertools.chain(filter(None, [tile, smaller]), tiles)
    return soonest(job.shape, remaining, threads, partial(_tile_cost, job))


def lazy_tile_shape(job: Job, threads: int) -> Shape:
    """The tile for a Dask array: the smallest with which so many threads end about as soon as with any."""
    most_bytes = lazy_task_bytes(job)
    widest = _AMPLE_PLANE if job.device == "cpu" else _LARGEST_LAZY_TILE

    def fits(tile: Shape) -> bool:
        # Larger tiles would save little, and leave a cluster's workers without any.
        is_small = math.prod(tile) <= _LARGEST_LAZY_TILE and _plane_pixels(job, tile) <= widest
        return (is_small and task_bytes(job, tile) <= most_bytes) or _useful_size(job, tile) <= 1

    def cost(tile: Shape) -> float:
        return _tile_cost(job, tile, _COPYING_COST) + _LAZY_TASK_COST

    tiles = _keeping_busy(job, _fitting(fits, _tiles_to_try(job, None)))
    times = times_with(job.shape, tiles, threads, cost, _CLEARLY_SLOWER)
    best = min(times.values())
    return min((tile for tile, time in times.items() if time <= _ABOUT_AS_SOON * best), key=math.prod)


def lazy_task_bytes(job: Job) -> int:
    return max(usual_task_bytes(job), _LAZY_TASK_BYTES)


def _keeping_busy(job: Job, tiles: Iterator[Shape]) -> Iterator[Shape]:
    """The first, and the others for as long as they keep the device busy."""
    smallest = 0 if job.device == "cpu" else _SMALLEST_GPU_TILE
    yield next(tiles)
    yield from itertools.takewhile(lambda tile: math.prod(tile) >= smallest, tiles)


def _copied_to_a_gpu(job: Job, piece: Shape) -> int:
    if job.device == "cpu":
        return 0
    read = math.prod(window_shape(job, piece)) * job.dtype.itemsize
    return read + math.prod(piece) * job.result_dtype.itemsize


def _fitting(fits: Callable[[Shape], bool], tiles: Iterator[Shape]) -> Iterator[Shape]:
    """The tiles that fit, or else the last."""
    any_fits = False
    for tile in tiles:
        if fits(tile):
            any_fits = True
            yield tile
    if not any_fits:
        yield tile


def _tiles_to_try(job: Job, storage: Storage | None) -> Iterator[Shape]:
    """Ever smaller tiles: in whole written chunks, or else in whole read ones for as long as that goes."""
    shape = job.shape
    if any(job.fields.is_cut):
        *larger, shape = _in_whole_fields(job, (storage and storage.written) or (1,) * len(shape))
        yield from larger
    if storage and storage.written:
        for tile in _divisions(job, shape, _with_all_bands(job, storage.written)):
            yield _halving_to_whole_chunks(job, tile, storage.written)
        return
    widest = FIELD if job.layout.stacked else 1024  # wider chunks would leave a stack's tile few planes
    if storage and 1 < math.prod(storage.read) <= 2**22 and max(storage.read) <= widest:
        *larger, shape = _divisions(job, shape, _with_all_bands(job, storage.read))
        yield from larger
    yield from _divisions(job, shape, _finest_steps(job))


def _in_whole_fields(job: Job, unit: Shape) -> Iterator[Shape]:
    """A tile that straddles fields reads all of them. Each takes the same work in any tile."""
    steps, halo = list(unit), list(costly_halo(job))
    for axis in itertools.compress(range(len(unit)), job.fields.is_cut):
        steps[axis], halo[axis] = math.lcm(unit[axis], FIELD), _READING_COST * RIM
    return tiling.divisions(job.shape, halo, _with_all_bands(job, steps))


def _halving_to_whole_chunks(job: Job, tile: Shape, chunk: Shape) -> Shape:
    """A large tile, cut down to an even number of chunks. Its task can then make a pyramid's next level."""
    sides = list(tile)
    for axis in map(job.axes.index, "YX"):
        if 4 * chunk[axis] <= tile[axis] < job.shape[axis]:
            sides[axis] -= tile[axis] % (2 * chunk[axis])
    return tuple(sides)


def _divisions(job: Job, shape: Sequence[int], steps: Shape) -> Iterator[Shape]:
    return tiling.divisions(shape, costly_halo(job), steps)


def _finest_steps(job: Job) -> Shape:
    return _with_all_bands(job, job.layout.from_canonical((32, 32), 1))


def _with_all_bands(job: Job, steps: Sequence[int]) -> Shape:
    return tuple(size if a == "S" else step for a, size, step in zip(job.axes, job.shape, steps, strict=True))


def _tile_cost(job: Job, tile: Shape, reading: float = _READING_COST) -> float:
    piece = piece_shape(job, tile)
    work = work_cost(job, piece) * math.prod(tile) / math.prod(piece)
    return work + reading * math.prod(window_shape(job, tile))


def _is_single_plane(job: Job) -> bool:
    """Whether each plane of each band is denoised alone."""
    return not job.layout.stacked and job.layout.size_of("S") == 1


def _useful_field(job: Job) -> Shape:
    """One field, deep enough for most of the work to be its own."""
    depths = {"T": 2 * _USEFUL_PLANES, "Z": _USEFUL_PLANES}
    if job.layout.planes_are("Z"):
        depths["T"] = _USEFUL_VOLUMES if job.runs else 1
    return tuple(
        side if letter in "SYX" else min(side, depths.get(letter, 1))
        for letter, side in zip(job.axes, job.fields.sides, strict=True)
    )


def _plane_pixels(job: Job, tile: Shape) -> int:
    return math.prod(job.layout.to_canonical(tile, 1)[-2:])


def _useful_size(job: Job, tile: Sequence[int]) -> float:
    pixels = math.prod(job.layout.to_canonical(tile, 1)[-3:])
    return pixels / (_USEFUL_STACK_PIXELS if job.layout.stacked else _USEFUL_PLANE_PIXELS)
