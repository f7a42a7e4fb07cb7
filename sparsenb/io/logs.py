"""What libraries log or warn of, handled without a lasting change to the process."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress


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


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Unlike `warnings.catch_warnings`, this leaves no filter behind when threads overlap in it."""
    filters, rule = warnings.filters, ("ignore", None, category, None, 0)
    assert isinstance(filters, list)
    filters.insert(0, rule)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(rule)
