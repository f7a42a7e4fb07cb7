"""`sparsenb calibrate`."""

from typing import Any

import click


@click.command(short_help="Measure each pixel of a camera from dark frames and flats.")
@click.argument("darks", metavar="DARKS")
@click.argument("output", metavar="MODEL")
@click.option("--flats", metavar="FILE", multiple=True, help="Frames of smooth light. May be given again.")
@click.option("--gain", type=float, help="The typical gain in counts per photo-electron, if known.")
@click.option("--axes", metavar="LETTERS", help="One letter per axis, such as TYX or TCYX.")
@click.option("--series", metavar="NAME|NUMBER", help="The image to use, in files that have several.")
@click.option("--overwrite", is_flag=True, help="Replace an existing noise model.")
def calibrate(darks: str, output: str, flats: tuple[str, ...], overwrite: bool, **options: Any) -> None:
    """Measure each pixel's offset, read noise and gain, for `denoise --noise MODEL`.

    DARKS is a file or folder of frames recorded without light.
    """
    from sparsenb.files import calibration
    from sparsenb.files.guard import Guard, check_file
    from sparsenb.io.output_path import OutputPath
    from sparsenb.io.reading import read_source

    saved = OutputPath.of(output)
    check_file(
        saved, Guard([file for path in (darks, *flats) for file in read_source(path).files]), overwrite
    )
    model = calibration.calibrate(darks, flats, **options)
    with saved.as_local_file() as file:
        model.save(file)
    click.echo(f"Saved to {saved}:\n{model}")
