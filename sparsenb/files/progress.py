"""Running a round of steps, with a progress bar."""

import logging
import math
import sys
from collections.abc import Sequence
from contextlib import closing

from tqdm import tqdm

from sparsenb.files.passes import Pass
from sparsenb.files.pools import Pool
from sparsenb.geometry.tiling import shape_of, tile_count

logger = logging.getLogger(__name__)


def run_round(pool: Pool, steps: Sequence[Pass], title: str | None) -> None:
    """Fill in whatever the steps' stores lack. There is no bar without a title."""
    tasks = [(number, core) for number, step in enumerate(steps) for core in step.store.pending()]
    if not tasks:
        return
    count = sum(tile_count(step.store.shape, step.store.tile) for step in steps)
    if len(tasks) < count:
        logger.info("resuming: %d of %d tiles are done", count - len(tasks), count)
    total = sum(math.prod(step.store.shape) for step in steps)
    done = total - sum(math.prod(shape_of(core)) for _, core in tasks)
    interval = 0.2 if sys.stderr.isatty() else 10  # a log file keeps every update
    bar = tqdm(
        desc=title,
        total=total,
        initial=done,
        unit="px",
        unit_scale=True,
        smoothing=0.02,
        mininterval=interval,
        disable=title is None,
    )
    with bar, closing(pool.run(steps, tasks)) as finished:
        for _, core in finished:
            bar.update(math.prod(shape_of(core)))
