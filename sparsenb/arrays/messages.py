"""What a call says to its user, who may be far from the worker that has the plans."""

import contextlib
import sys
import warnings
from collections.abc import Sequence

from sparsenb.engine.notes import copied_unasked, doubts, logger
from sparsenb.engine.plan import Plan


def announce(plans: Sequence[Plan], names: Sequence[str]) -> Sequence[Plan]:
    """Name what will come back unchanged, or still noisy, though nobody asked for that."""
    named = list(zip(plans, names, strict=True))
    warn, log = warnings.warn, logger.warning
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):  # this is no worker
            distributed.get_worker()
            warn = log = distributed.warn  # a worker's log stays there, but every client shows this
    if copied := copied_unasked(named):
        warn(copied)
    if doubt := doubts(named):
        log(doubt)
    return plans
