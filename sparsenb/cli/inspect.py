"""`sparsenb inspect`."""

from typing import TYPE_CHECKING, Any

import click

from sparsenb.cli.options import request_from, shared_options
from sparsenb.errors import InputError

if TYPE_CHECKING:
    from sparsenb.files.forecast import Forecast
    from sparsenb.io.model import Image


@click.command()
@click.argument("path", metavar="IN")
@shared_options
@click.option("--save-noise", metavar="FILE", help="Save the noise model, for `denoise --noise`.")
@click.option("--overwrite", is_flag=True, help="Replace an existing noise model.")
def inspect(path: str, save_noise: str | None, overwrite: bool, **options: Any) -> None:
    """Show a file's axes and noise, and what denoising it would take."""
    from sparsenb.files import stacks
    from sparsenb.files.forecast import forecast
    from sparsenb.files.guard import Guard, check_file
    from sparsenb.files.inputs import open_inputs
    from sparsenb.files.pools import Threads
    from sparsenb.io.output_path import OutputPath

    pool = Threads.of(options.pop("threads"), options.pop("memory"))
    request = request_from(options)
    source, inputs, chosen = open_inputs(path, request)
    if save_noise:
        check_file(save_noise, Guard([*source.files, *inputs[0].mask_files(), *request.files()]), overwrite)
        if len(chosen) > 1:
            raise InputError(
                f"{source.name} has {len(chosen)} images: choose one with --series to save its noise"
            )
    heading = f"{source.name}: {source.format}" + (", denoised by sparsenb" if source.record else "")
    parts = stacks.chosen_parts(inputs)
    teams = {max(part.input.index for part in team): team for team in stacks.teams(list(parts.values()))}
    for number, image in enumerate(source.images):
        if part := parts.get(number):
            rows = _image_rows(part.image, inputs[number].job().axes)
            rows += [("together", ", ".join(part.work.band_names))] if part.stack else []
            if number in teams:  # variables that are denoised together have one forecast, after the last
                found = forecast(teams[number], pool)
                rows += _forecast_rows(found, pool.threads)
            if save_noise:
                with OutputPath.of(save_noise).as_local_file() as file:
                    found.plan.noise.save(file)
        elif request.series is None:
            rows = [("copied", str(inputs[number].copied))]
        else:
            continue
        if heading:  # after the first plan, so that a refusal is the only line
            click.echo(heading)
            heading = ""
        if len(source.images) > 1:
            click.echo(f"\nseries {number}: {image.name}")
        for label, text in rows:
            click.echo(f"  {label:<10}" + text.replace("\n", "\n" + " " * 12))


def _image_rows(image: "Image", axes: str) -> list[tuple[str, str]]:
    from dask.utils import format_bytes

    steps = [(a, image.spacing[a]) for a in image.axes if a in image.spacing]
    rows = {
        "axes": axes,
        "size": f"{' x '.join(map(str, image.shape))}, {image.dtype}, {format_bytes(image.pixels.nbytes)}",
        "spacing": ", ".join(f"{letter} {step.size:g} {step.unit or ''}".strip() for letter, step in steps),
        "channels": ", ".join(image.names) if any(image.names) else "",
        "nodata": f"{image.nodata:g}" if image.declares_nodata else "none declared",
        "metadata": ", ".join(image.features()),
    }
    return [(label, text) for label, text in rows.items() if text]


def _forecast_rows(found: "Forecast", threads: int) -> list[tuple[str, str]]:
    from dask.utils import format_bytes, format_time

    from sparsenb.engine.notes import notes_on

    return [
        ("noise", str(found.plan.noise)),
        *(("note", note) for note in notes_on(found.plan)),
        ("tiles", f"{found.tile_count:,} of {' x '.join(map(str, found.tile))}"),
        ("time", f"about {format_time(found.seconds)} of denoising on {threads} thread{'s' * (threads > 1)}"),
        ("memory", f"up to about {format_bytes(found.memory_bytes)}"),
        ("output", f"{format_bytes(found.output_bytes)} before compression"),
    ]
