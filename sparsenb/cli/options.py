"""Options that `denoise`, `inspect` and `view` share."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from sparsenb.errors import InputError

if TYPE_CHECKING:
    from sparsenb.files.inputs import Request
    from sparsenb.methods.base import Method


def _bands(text: str) -> list[int | str]:
    return [int(band) if band.isdecimal() else band for band in map(str.strip, text.split(","))]


_OPTIONS = (
    click.option("--method", metavar="NAME", help="balanced (the default), fast, best, ista or global."),
    click.option("--sigma", type=float, help="White noise of this strength, in the file's stored units."),
    click.option(
        "--noise",
        metavar="FILE|KIND",
        help="A model that `inspect` saved. For radar: speckle, or speckle-intensity, -amplitude or -db.",
    ),
    click.option("--axes", metavar="LETTERS", help="One letter per axis, such as ZYX, TCYX or YXS."),
    click.option("--nodata", type=float, help="A value that marks missing pixels."),
    click.option(
        "--strength", type=float, default=1.0, help="Scales the assumed noise. 0 returns the input."
    ),
    click.option("--device", type=click.Choice(["cpu", "cuda"]), help="Where to compute."),
    click.option("--dictionary", metavar="FILE", help="Atoms from `sparsenb learn`, for ista or global."),
    click.option(
        "--bands", type=_bands, metavar="LIST", help="Denoise only these: names, or numbers from 0."
    ),
    click.option(
        "--mask", metavar="FILE", help="An image that is not zero where pixels are to be left alone."
    ),
    click.option("--series", metavar="NAME|NUMBER", help="Denoise only this series or variable."),
    click.option("--hot-pixels", is_flag=True, help="Repair single bright pixels."),
    click.option("--no-fill-guess", is_flag=True, help="Take areas of equal pixels for data."),
    click.option("--threads", type=int, help="Threads on this machine. By default, one per core."),
    click.option("--memory", metavar="SIZE", help="Memory to stay within, such as 4GB."),
)


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def request_from(options: dict[str, Any]) -> "Request":
    """The shared options that decide the result, with the files that they name loaded."""
    from sparsenb.engine.settings import SPECKLES
    from sparsenb.files.inputs import Request
    from sparsenb.noise import NoiseModel

    options, files = dict(options), []
    options["guess_fill"] = not options.pop("no_fill_guess")
    if options["noise"] not in (None, *SPECKLES):
        files.append(options["noise"])
        options["noise"] = NoiseModel.load(options["noise"])
    if path := options.pop("dictionary"):
        files.append(path)
        options["method"] = _method_with_dictionary(options["method"], path)
    return replace(Request.of(**options), settings_files=files)


def _method_with_dictionary(name: str | None, path: str) -> "Method":
    import sparsenb
    from sparsenb.dictionaries import load_dictionary

    if name not in (None, "ista", "global"):
        raise InputError(f"--dictionary needs --method ista or global: {name} has its own")
    method = sparsenb.Global if name == "global" else sparsenb.Ista
    return method(dictionary=load_dictionary(path))
