"""`sparsenb view`."""

import logging
import shlex
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from sparsenb.cli.options import request_from, shared_options
from sparsenb.errors import InputError


@click.command(short_help="Compare noisy and denoised pixels in a browser.")
@click.argument("path", metavar="IN")
@shared_options
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free port.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def view(path: str, port: int, no_browser: bool, **options: Any) -> None:
    """Compare noisy and denoised pixels in a browser, on this machine only.

    Only what is in view is computed, so a file of any size opens at once.
    """
    from sparsenb.files.pools import Threads
    from sparsenb.files.preview import Preview
    from sparsenb.viewer import Explorer, start_server

    threads = Threads.of(options.pop("threads"), options.pop("memory")).threads
    preview, *others = Preview.of_file(path, request_from(options))
    if others:
        raise InputError(f"{path} has {len(others) + 1} images: choose one with --series")
    preview.threads = threads
    make_explorer = partial(Explorer, preview, partial(_command, path, options, preview.job.axes))
    make_explorer()  # any compiling happens here, where its message can be seen
    server, address = start_server(make_explorer, port)
    click.echo(f"Open {address}\nPress Ctrl+C to stop.")
    with tempfile.TemporaryDirectory() as private, _without_access_log(), suppress(KeyboardInterrupt):
        if not no_browser:  # through a file, since other users can read a browser's arguments
            redirect = Path(private, "sparsenb.html")
            redirect.write_text(f'<meta http-equiv="refresh" content="0; url={address}">', "utf-8")
            webbrowser.open(redirect.as_uri())
        server.io_loop.start()


@contextmanager
def _without_access_log() -> Iterator[None]:
    """Browsers ask for icons that are not there."""
    access = logging.getLogger("tornado.access")
    level = access.level
    access.setLevel(logging.ERROR)
    try:
        yield
    finally:
        access.setLevel(level)


def _command(
    path: str, options: dict[str, Any], axes: str, changes: dict[str, Any], core: tuple[slice, ...]
) -> str:
    """The command that writes the whole result, and where in it the view lies."""
    settings = options | changes
    if "method" in changes:
        settings["dictionary"] = None
    words = ["sparsenb", "denoise", path, "OUT"]
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False and (name, value) != ("strength", 1):
            words += [flag, ",".join(map(str, value)) if isinstance(value, list) else str(value)]
    place = " ".join(f"{letter}={part.start}:{part.stop}" for letter, part in zip(axes, core, strict=True))
    return f"{shlex.join(words)}  # {place}"
