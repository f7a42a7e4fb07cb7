"""Running a round of passes, with a progress bar."""

import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing

from tqdm import tqdm

from sparsenb.files.passes import Pass, turn_of
from sparsenb.files.pools import Pool, Task
from sparsenb.files.tile_store import TileStore
from sparsenb.geometry.tiling import shape_of, tile_count

logger = logging.getLogger(__name__)


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's thread would outlive the run


def run_round(
    pool: Pool, passes: Sequence[Pass], title: str | None, after_each: Callable[[], None] = lambda: None
) -> None:
    """Write whatever tiles the passes' stores lack. There is no bar without a title."""
    stores = [each.store for each in passes]
    tasks = _tasks(stores, finished=False)
    if not tasks:
        return
    tasks.sort(key=lambda task: (task[0], turn_of(passes[task[0]], task[1])))
    count = sum(tile_count(store.shape, store.tile) for store in stores)
    if len(tasks) < count:
        logger.info("resuming: %d of %d tiles are done", count - len(tasks), count)
    total = sum(math.prod(store.shape) for store in stores)
    done = total - sum(math.prod(shape_of(core)) for _, core in tasks)
    usual_interval = 0.2 if sys.stderr.isatty() else 10  # a log file keeps every update
    interval = float(os.environ.get("TQDM_MININTERVAL", usual_interval))
    bar = _Bar(
        desc=title,
        total=total,
        initial=done,
        unit="px",
        unit_scale=True,
        smoothing=0.02,
        mininterval=interval,
        disable=title is None,
    )
    with bar, closing(pool.run(passes, tasks)) as finished:
        for _, core in finished:
            bar.update(math.prod(shape_of(core)))
            after_each()


def forget_damaged(pool: Pool, passes: Sequence[Pass]) -> None:
    """Read back what an interrupted run has finished, so that only intact tiles are kept."""
    stores = [each.store for each in passes]
    if tasks := _tasks(stores, finished=True):
        list(pool.run([store.forget_if_damaged for store in stores], tasks))


def _tasks(stores: Sequence[TileStore], *, finished: bool) -> list[Task]:
    return [(number, core) for number, store in enumerate(stores) for core in store.cores(finished=finished)]
