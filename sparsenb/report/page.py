"""Draws a report's pictures, and writes the page."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from sparsenb import plot
from sparsenb.engine.notes import notes_on
from sparsenb.errors import require
from sparsenb.files.guard import Guard, check_file
from sparsenb.files.inputs import Request
from sparsenb.files.memory import memory_bytes, require_room
from sparsenb.files.options import RunOptions
from sparsenb.files.preview import Preview
from sparsenb.files.running import releasing_files
from sparsenb.io.location import Location, PathLike, is_url
from sparsenb.io.output_path import OutputPath
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.report.measures import Crop, Measures, measure, measuring_bytes, shown_channels
from sparsenb.report.wording import methods_paragraph
from sparsenb.support.array_types import AnyArray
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
        _write(file, [Preview.of_array(image, **options)])
    return page.for_caller()


def check_file_report(input: PathLike, request: Request, options: RunOptions) -> None:
    """Refuse a run whose report could not be made afterwards."""
    _figure_class()
    if options.memory is None or options.scheduler is not None:  # on a cluster, the limit is the workers'
        return
    with releasing_files():
        needed = max(measuring_bytes(preview.job) for preview in Preview.of_file(input, request))
    require_room(_DRAWING_BYTES + needed, memory_bytes(options.memory), "the report")


def write_file_report(path: Path, input: PathLike, request: Request) -> None:
    """The same for what `denoise_file` does. The caller has checked `path`."""
    with releasing_files():
        _write(path, Preview.of_file(input, request))


def _files_behind(image: AnyArray) -> list[Location]:
    """The file that a memory map or an xarray object is read from."""
    path = image.filename if isinstance(image, np.memmap) else getattr(image, "encoding", {}).get("source")
    return [Location.of(path)] if path and not is_url(path) else []


def _write(path: Path, previews: Sequence[Preview]) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("sparsenb", "report"), autoescape=True)
    images = [_image_section(preview) for preview in previews[:MOST_IMAGES]]
    page = templates.get_template("page.html").render(images=images, total=len(previews), version=__version__)
    path.write_text(page, "utf-8")


def _image_section(preview: Preview) -> dict[str, Any]:
    return {
        "name": preview.name,
        "plan": preview.plan,
        "channels": [_channel_section(preview, index) for index in shown_channels(preview)],
        "notes": notes_on(preview.plan),
        "methods": methods_paragraph(preview.plan),
        "settings": json.dumps(preview.job.settings.describe(), indent=1),
    }


def _channel_section(preview: Preview, index: int) -> dict[str, Any]:
    found = measure(preview, index)
    noise = replace(preview.plan.bands[index].noise, note="")  # the plan's notes have it
    section: dict[str, Any] = {"name": preview.channel_name(index), "noise": noise, "found": found}
    if found:
        crops = sorted(found.crops, key=lambda crop: -np.nanstd(crop.pixels.denoised, dtype=float))
        shown = {"Most contrast": crops[0]} | ({"Typical": crops[len(crops) // 2]} if len(crops) > 1 else {})
        section["crops"] = [_crop_picture(preview, kind, crop) for kind, crop in shown.items()]
        section["plots"] = _noise_picture(noise, found)
    return section


def _crop_picture(preview: Preview, kind: str, crop: Crop) -> dict[str, str]:
    figure = _figure_class()((11, 3.6), layout="constrained")
    plot.comparison(*crop.pixels, axs=figure.subplots(1, 3))
    place = ", ".join(
        f"{dim} {part.start}:{part.stop}" for dim, part in zip(preview.dims, crop.core, strict=True)
    )
    return {"caption": f"{kind}: {place}", "uri": _data_uri(figure)}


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
