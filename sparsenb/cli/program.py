"""The group of commands, and how messages and errors reach the terminal."""

import errno
import gc
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import click

from sparsenb.cli.calibrate import calibrate
from sparsenb.cli.demo import demo
from sparsenb.cli.denoise import denoise
from sparsenb.cli.imagej import imagej
from sparsenb.cli.inspect import inspect
from sparsenb.cli.learn import learn
from sparsenb.cli.view import view
from sparsenb.errors import SparsenbError
from sparsenb.support.secrets import without_secrets
from sparsenb.version import __version__

logger = logging.getLogger("sparsenb")


@click.group(
    commands=[denoise, inspect, calibrate, demo, learn, view, imagej],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="sparsenb")
def program() -> None:
    """Denoise microscopy and remote-sensing images of any size."""


class _Discreet(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_secrets(super().format(record))


@contextmanager
def _messages_on_terminal() -> Iterator[None]:
    handler, level = logging.StreamHandler(), logger.level
    handler.setFormatter(_Discreet())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _fail(message: str, status: int = 1) -> int:
    click.echo(f"sparsenb: {' '.join(without_secrets(message).splitlines())}", err=True)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    try:
        with _messages_on_terminal():
            return program.main(arguments, "sparsenb", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except click.Abort:
        return _fail("interrupted: run the same command again to resume", 130)
    except SparsenbError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory: lower --memory or --threads, and pass --restart")
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return _fail(f"{error.strerror}: make room and run the same command again" if is_full else str(error))


def run_and_exit() -> NoReturn:
    """The command as a process of its own."""
    status = main()
    gc.freeze()  # or Python would take a fifth of a second to free Numba's objects one by one
    raise SystemExit(status)
