"""Faults that libraries log and do not raise."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logged_by(name: str) -> Iterator[list[str]]:
    """Collect the warnings that this thread sends to a logger, which then stay off the terminal."""
    messages: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        mine = record.thread == thread and record.levelno >= logging.WARNING
        if mine:
            messages.append(record.getMessage())
        return not mine

    logger = logging.getLogger(name)
    logger.addFilter(collect)
    try:
        yield messages
    finally:
        logger.removeFilter(collect)
