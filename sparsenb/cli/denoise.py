"""`sparsenb denoise`."""

import logging
import os
from pathlib import Path
from typing import Any

import click

from sparsenb.cli.options import keywords, shared_options
from sparsenb.io.suffixes import FORMATS

_RUN_OPTIONS = ("dtype", "format", "scheduler", "threads", "memory", "overwrite", "restart")


@click.command()
@click.argument("inputs", metavar="IN...", nargs=-1, required=True)
@click.argument("output", metavar="OUT")
@shared_options
@click.option("--dtype", metavar="TYPE", help="Round and clip to a type such as uint16, or `same`.")
@click.option("--format", type=click.Choice(list(FORMATS)), metavar="NAME", help=f"{', '.join(FORMATS)}.")
@click.option("--scheduler", metavar="ADDRESS|FILE", help="Run on this Dask cluster.")
@click.option("--report", type=click.Path(path_type=Path), help="Also write an HTML page of checks.")
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@click.option("--restart", is_flag=True, help="Discard what an interrupted run left.")
@click.option("--quiet", is_flag=True, help="Show only warnings and errors.")
def denoise(inputs: tuple[str, ...], output: str, report: Path | None, quiet: bool, **options: Any) -> None:
    """Denoise a file into another.

    IN is a file, a URL, or a folder or quoted pattern of planes. OUT's suffix chooses its format. With
    several inputs, or where OUT is a folder or ends in a slash, each file is denoised alone into that folder.

    After an interruption, the same command resumes.
    """
    from sparsenb.files import denoise_file, denoise_files

    if quiet:
        logging.getLogger("sparsenb").setLevel(logging.WARNING)
    settings = keywords(options)
    run = {name: settings.pop(name) for name in _RUN_OPTIONS}
    run["progress"] = not quiet
    path = Path(output)
    is_image_name = path.name.lower().endswith(sum(FORMATS.values(), ()))
    if len(inputs) > 1 and is_image_name:
        raise click.UsageError(
            f"{len(inputs)} inputs need a folder, not {path.name}; for one stack, quote the pattern"
        )
    if len(inputs) > 1 or (not is_image_name and (path.is_dir() or output.endswith(("/", os.sep)))):
        if report:
            raise click.UsageError("--report takes one input and one output")
        denoise_files(inputs, output, **settings, **run)
    elif report:
        from sparsenb.files.inputs import Request
        from sparsenb.report import prepare_file_report

        options_read = Request.of(**settings)
        write_report = prepare_file_report(
            report, inputs[0], output, options_read, overwrite=run["overwrite"]
        )
        denoise_file(inputs[0], output, **settings, **run)
        write_report()
    else:
        denoise_file(inputs[0], output, **settings, **run)
