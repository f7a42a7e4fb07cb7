"""Draws a report's pictures, and writes the page."""

import base64
import io
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import xarray as xr

from sparsenb import plot
from sparsenb.engine.notes import notes_on
from sparsenb.engine.pattern import corrected_bands
from sparsenb.errors import require
from sparsenb.files import stacks
from sparsenb.files.command import denoise_call
from sparsenb.files.conversion import Conversion
from sparsenb.files.guard import Guard, check_file
from sparsenb.files.inputs import Request
from sparsenb.files.marks import MEANINGS
from sparsenb.files.memory import memory_bytes, require_room
from sparsenb.files.options import RunOptions
from sparsenb.files.preview import Preview, team_reader
from sparsenb.files.running import releasing_files
from sparsenb.files.written import written_pixels
from sparsenb.io.location import Location, PathLike, is_url
from sparsenb.io.output_path import OutputPath
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.report.measures import Crop, Measures, measure, measuring_bytes, shown_channels
from sparsenb.report.result import Result
from sparsenb.report.totals import is_read_whole
from sparsenb.report.wording import methods_paragraph, warnings_on
from sparsenb.support.array_types import AnyArray
from sparsenb.support.secrets import without_secrets
from sparsenb.version import __version__

MOST_IMAGES = 8
_DRAWING_BYTES = 60 * 2**20  # the crops and their pictures


def write_report(image: AnyArray, path: PathLike, *, overwrite: bool = False, **options: Any) -> Path | str:
    """Write an HTML page on what `denoise(image, **options)` does.

    It has crops, the noise model, the flux kept, how white the residual is, and a methods paragraph. Only
    about a megapixel of each channel is denoised for it, so the image may have any size.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = write_report(np.random.default_rng(0).poisson(20, (96, 96)), f"{folder}/report.html")
    ...     "Flux kept" in page.read_text("utf-8")
    True
    """
    page = OutputPath.of(path)
    check_file(page, Guard(_files_behind(image) + _files_behind(options.get("mask"))), overwrite)
    with page.as_local_file() as file:
        call = denoise_call(isinstance(image, xr.DataArray), **options)
        mask = options.get("mask")
        given = {} if mask is None else {"mask": mask if isinstance(mask, str) else "an array"}
        _write(file, [Result(Preview.of_array(image, **options), options=given)], call)
    return page.for_caller()


def check_file_report(input: PathLike, request: Request, options: RunOptions) -> None:
    """Refuse a run whose report could not be made afterwards."""
    _figure_class()
    if options.memory is None or options.scheduler is not None:  # on a cluster, the limit is the workers'
        return
    with releasing_files():
        needed = max(measuring_bytes(preview.job) for preview in Preview.of_file(input, request))
    require_room(_DRAWING_BYTES + needed, memory_bytes(options.memory), "the report")


def write_file_report(
    path: Path, input: PathLike, output: PathLike, request: Request, options: RunOptions, command: str
) -> None:
    """The same for the output of `command`, as it is read back. The caller has checked `path`."""
    given = {
        "mask": request.mask and without_secrets(os.fspath(request.mask)),
        "series": request.series,
        "dtype": options.dtype_name,
        "format": options.format,
    }
    with releasing_files():
        conversion = Conversion.of(input, OutputPath.of(output), request, options)
        written, results = written_pixels(conversion), []
        for team in stacks.teams([part for part in conversion.parts if part.job]):
            pixels = [written[part.input.index] for part in team]
            is_of_complex = conversion.source.images[team[0].input.index].dtype.kind == "c"
            read, dtype = team_reader([one.read for one in pixels]), pixels[0].dtype
            results.append(Result(Preview.of_team(team), read, dtype.newbyteorder("="), is_of_complex, given))
        copied = [part.image.name for part in conversion.parts if not part.job]
        _write(path, results, command, output=conversion.output.name, copied=copied)


def _files_behind(image: AnyArray) -> list[Location]:
    """The file that a memory map or an xarray object is read from."""
    path = image.filename if isinstance(image, np.memmap) else getattr(image, "encoding", {}).get("source")
    return [Location.of(path)] if path and not is_url(path) else []


def _write(path: Path, results: Sequence[Result], call: str, **about_the_file: object) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("sparsenb", "report"), autoescape=True)
    images = [_image_section(result) for result in results[:MOST_IMAGES]]
    page = templates.get_template("page.html").render(
        images=images, total=len(results), call=call, version=__version__, **about_the_file
    )
    path.write_text(page, "utf-8")


def _image_section(result: Result) -> dict[str, Any]:
    plan = result.preview.plan
    found = {index: measure(result, index) for index in shown_channels(plan)}
    described = plan.describe()
    return {
        "name": result.preview.name,
        "plan": plan,
        "dtype": result.dtype,
        "has_pattern": bool(corrected_bands(plan)),
        "is_read_whole": is_read_whole(result),
        "channels": [_channel_section(result, *each) for each in found.items()],
        "notes": notes_on(plan, fill_rules=False),
        "methods": methods_paragraph(result, found),
        "settings": json.dumps(described["settings"] | result.options, indent=1, ensure_ascii=False),
        "noise": json.dumps(described["noise"]),
    }


def _channel_section(result: Result, index: int, found: Measures | None) -> dict[str, Any]:
    preview = result.preview
    noise = replace(preview.plan.bands[index].noise, note="")  # the plan's notes have it
    section: dict[str, Any] = {"name": preview.channel_name(index), "noise": noise, "found": found}
    if found:
        crops = sorted(found.crops, key=lambda crop: -np.nanstd(crop.pixels.blanked()[1], dtype=float))
        shown = {"Most contrast": crops[0]} | ({"Typical": crops[len(crops) // 2]} if len(crops) > 1 else {})
        section["crops"] = [_crop_picture(preview, kind, crop) for kind, crop in shown.items()]
        section["plots"] = _noise_picture(noise, found)
        section["warnings"] = list(warnings_on(result, index, found))
    return section


def _crop_picture(preview: Preview, kind: str, crop: Crop) -> dict[str, str]:
    count = 3 if crop.pattern is None else 4
    figure = _figure_class()((11, 10.8 / count), layout="constrained")
    plot.comparison(*crop.pixels.blanked(), pattern=crop.pattern, axs=figure.subplots(1, count))
    caption = f"{kind}: {preview.place_of(crop.core)}."
    if marks := [MEANINGS[mark] for mark in MEANINGS if (crop.pixels.marks == mark).any()]:
        caption += f" Blue pixels are {', or '.join(marks)}."
    return {"caption": caption, "uri": _data_uri(figure)}


def _noise_picture(noise: ChannelNoise, found: Measures) -> str:
    figure = _figure_class()((11, 3), layout="constrained")
    _, spectrum = plot.noise(NoiseModel((noise,)), signal_range=found.signal_range, axs=figure.subplots(1, 2))
    frequencies, power = plot.radial_spectrum(found.correlation * found.removed_sigmas**2)
    spectrum.plot(frequencies, power)
    spectrum.set_ylim(top=max(spectrum.get_ylim()[1], 1.1 * power.max()))
    spectrum.legend(["noise model", "removed"])
    return _data_uri(figure)


def _figure_class() -> Any:
    """Figures made without pyplot need no display, and are never shown."""
    return require("matplotlib.figure", extra="plot", purpose="A report").Figure


def _data_uri(figure: Any) -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
