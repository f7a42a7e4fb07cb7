"""`sparsenb view`."""

import itertools
import logging
import os
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sparsenb.cli.options import request_from, shared_options
from sparsenb.errors import InputError, SparsenbError

if TYPE_CHECKING:
    from sparsenb.files.inputs import Request
    from sparsenb.viewer.screens import DescribeCall

_FILE_OPTIONS = ("noise", "mask", "dictionary")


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
    from sparsenb.viewer.screens import Screens

    threads = Threads.of(options.pop("threads"), options.pop("memory")).threads
    preview, *others = Preview.of_file(path, request := request_from(options))
    if others:
        raise InputError(f"{path} has {len(others) + 1} images: choose one with --series")
    preview.threads = threads
    make_explorer = partial(Explorer, Screens(preview, options, _describer(path, request)))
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


def _describer(path: str, request: "Request") -> "DescribeCall":
    """Gives the command that writes the whole result, from any folder, to a file that is not there yet."""
    from sparsenb.files.command import denoise_command
    from sparsenb.io.location import absolute

    path = absolute(path)
    folder, stem, suffix = _output_for(path, request)

    def describe(options: dict[str, Any], _: object) -> str:
        names = (folder / f"{stem}-denoised{f'-{n}' * (n > 1)}{suffix}" for n in itertools.count(1))
        files = {name: absolute(options[name]) for name in _FILE_OPTIONS if _is_file(options.get(name))}
        return denoise_command(path, next(name for name in names if not name.exists()), **options | files)

    return describe


def _is_file(value: object) -> bool:
    return isinstance(value, str) and os.path.exists(value)  # noqa: PTH110, a long text is no error here


def _output_for(path: str, request: "Request") -> tuple[Path, str, str]:
    """A folder beside the input, its stem, and the suffix of the first format that can hold the result."""
    from sparsenb.files.conversion import Conversion
    from sparsenb.files.options import RunOptions
    from sparsenb.io.location import Location
    from sparsenb.io.output_path import OutputPath
    from sparsenb.io.reading import read_source
    from sparsenb.io.writing import name_in_folder

    given = Location.of(path)
    place = Path(given.path)
    while not place.exists() and given.is_local:  # a pattern, which must not come to match the output
        place = place.parent
    stores = [one for one in place.parents if one.suffix == ".zarr"]  # an array may lie inside one
    place = stores[-1] if stores else place
    folder = place.parent if given.is_local and os.access(place.parent, os.W_OK) else Path.cwd()
    name = Path(name_in_folder(read_source(path), place.name or "image", None))
    stem = name.stem.removesuffix(".ome")
    for suffix in (name.name.removeprefix(stem), ".tif"):
        with suppress(SparsenbError):
            Conversion.of(path, OutputPath.of(folder / f"{stem}{suffix}"), request, RunOptions())
            return folder, stem, suffix
    return folder, stem, ".zarr"
