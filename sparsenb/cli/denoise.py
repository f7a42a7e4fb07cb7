"""`sparsenb denoise`."""

import logging
import os
from dataclasses import fields
from typing import Any

import click

from sparsenb.cli.options import request_from, shared_options


class _FormatOption(click.Option):
    """Lists the formats only when help is shown, since finding them imports their libraries."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from sparsenb.io.registry import outputs

        self.help = f"{', '.join(outputs())}."
        return super().get_help_record(ctx)


@click.command()
@click.argument("inputs", metavar="IN...", nargs=-1, required=True)
@click.argument("output", metavar="OUT")
@shared_options
@click.option("--dtype", metavar="TYPE", help="Round and clip to a type such as uint16, or `same`.")
@click.option("--format", cls=_FormatOption, metavar="NAME")
@click.option("--scheduler", metavar="ADDRESS|FILE", help="Run on this Dask cluster.")
@click.option("--report", metavar="FILE", help="Also write an HTML page of checks.")
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@click.option("--restart", is_flag=True, help="Discard what an interrupted run left.")
@click.option("--quiet", is_flag=True, help="Show only warnings and errors.")
def denoise(inputs: tuple[str, ...], output: str, report: str | None, quiet: bool, **options: Any) -> None:
    """Denoise a file into another.

    IN is a file, a URL, or a folder or quoted pattern of planes. OUT is a path or an s3:// URL, and its
    suffix chooses its format. With several inputs, or where OUT is a folder or ends in a slash, each file is
    denoised alone into that folder.

    After an interruption, the same command resumes.
    """
    from sparsenb.files.batch import convert_files
    from sparsenb.files.options import RunOptions
    from sparsenb.files.running import convert_file
    from sparsenb.io.output_path import OutputPath

    if quiet:
        logging.getLogger("sparsenb").setLevel(logging.WARNING)
    options["progress"] = not quiet
    run = RunOptions(**{field.name: options.pop(field.name) for field in fields(RunOptions)})
    request = request_from(options)
    if _is_batch(inputs, output):
        if report:
            raise click.UsageError("--report takes one input and one output")
        convert_files(inputs, output, request, run)
    elif report:
        from sparsenb.files.command import denoise_command
        from sparsenb.report.page import check_file_report, write_file_report

        check_file_report(inputs[0], request, run)
        command = denoise_command(inputs[0], output, **options, dtype=run.dtype, format=run.format)
        page = OutputPath.of(report)
        convert_file(inputs[0], output, request, run, also_written=[page])
        with page.as_local_file() as file:
            write_file_report(file, inputs[0], output, request, run, command)
    else:
        convert_file(inputs[0], output, request, run)


def _is_batch(inputs: tuple[str, ...], output: str) -> bool:
    from sparsenb.io.output_path import OutputPath
    from sparsenb.io.writing import implies_format

    path = OutputPath.of(output)
    if not implies_format(path.name):
        return len(inputs) > 1 or path.is_dir() or output.endswith(("/", os.sep))
    if len(inputs) > 1:
        raise click.UsageError(
            f"{len(inputs)} inputs need a folder, not {path.name}; for one stack, quote the pattern"
        )
    return False
