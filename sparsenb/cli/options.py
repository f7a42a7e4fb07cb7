"""Options that `denoise`, `inspect` and `view` share."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sparsenb.errors import InputError

if TYPE_CHECKING:
    from sparsenb.files.inputs import Request
    from sparsenb.methods.base import Method


def _bands(text: str) -> list[int | str]:
    return [int(band) if band.isdecimal() else band for band in map(str.strip, text.split(","))]


def _patterns(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _sigma(text: str) -> float | list[float] | dict[int | str, float]:
    if by_name := _by_name(text):
        return {band: float(value) for band, value in by_name.items()}
    return list(map(float, text.split(","))) if "," in text else float(text)


def _by_name(text: str) -> dict[int | str, str]:
    """From "red=3,nir=5". It is empty for any other text."""
    pairs = [item.rpartition("=") for item in text.split(",")]
    are_named = all(name for name, _, _ in pairs)
    return {_bands(name)[0]: value.strip() for name, _, value in pairs} if are_named else {}


def _calm(text: str) -> list[slice]:
    spans = [re.fullmatch(r"\s*(-?\d+)?:(-?\d+)?\s*", span) for span in text.split(",")]
    if not all(spans):
        raise InputError(f"--calm takes rows and columns, as in 0:50,100:180, not {text}")
    return [slice(*(end and int(end) for end in span.groups())) for span in spans if span]


_OPTIONS = (
    click.option("--method", metavar="NAME", help="balanced (the default), fast, best, ista or global."),
    click.option(
        "--sigma",
        metavar="NUMBER",
        help="White noise of this strength, in the file's stored units. By band: red=3,nir=5.",
    ),
    click.option(
        "--noise",
        metavar="FILE|KIND",
        help="A model that `inspect` saved. For radar: speckle, or speckle-intensity, -amplitude or -db. "
        "By band: VV=speckle.",
    ),
    click.option(
        "--calm", metavar="ROWS,COLUMNS", help="Measure the noise in this region, such as 0:50,100:180."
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
        "--mask",
        metavar="FILE|NAME",
        help="An image, band or variable that is not zero where pixels are to be left alone. "
        "SCL=3,8,9 takes only those values.",
    ),
    click.option("--series", metavar="NAME|NUMBER", help="Denoise only this series or variable."),
    click.option("--hot-pixels", is_flag=True, help="Repair single bright pixels."),
    click.option(
        "--patterns",
        type=_patterns,
        metavar="LIST",
        help="Of what the detector added, remove only some of lines,fixed,bands. By default, all.",
    ),
    click.option("--no-patterns", is_flag=True, help="Remove none of it."),
    click.option("--stripes", metavar="Y|X", help="Remove shadows or curtains that run along this axis."),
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
    from sparsenb.io.location import is_url
    from sparsenb.noise import NoiseModel

    options, files = dict(options), []
    options["guess_fill"] = not options.pop("no_fill_guess")
    if options.pop("no_patterns"):
        if options["patterns"]:
            raise InputError("pass --patterns or --no-patterns, not both")
        options["patterns"] = False
    elif options["patterns"] is None:
        options["patterns"] = True
    if options["calm"] is not None:
        options["calm"] = _calm(options["calm"])
    if options["sigma"] is not None:
        try:
            options["sigma"] = _sigma(options["sigma"])
        except ValueError:
            raise click.BadParameter(
                "give a number, or some as in red=3,nir=5", param_hint="--sigma"
            ) from None

    def loaded(noise: str) -> str | NoiseModel:
        if noise in SPECKLES:
            return noise
        files.append(noise)
        return NoiseModel.load(noise)

    if (noise := options["noise"]) is not None:
        by_name = {} if is_url(noise) or Path(noise).exists() else _by_name(noise)
        options["noise"] = {band: loaded(own) for band, own in by_name.items()} or loaded(noise)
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
