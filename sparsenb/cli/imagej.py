"""`sparsenb imagej`."""

import sys
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import click

from sparsenb.errors import InputError

MACRO_NAME = "Denoise_with_sparsenb.ijm"  # ImageJ makes a command of a name with an underscore


def macro() -> str:
    """The macro, which names this Python because ImageJ seldom has it on its PATH."""
    python = quote(Path(sys.executable).as_posix(), safe="/: ")
    return files("sparsenb.cli").joinpath(MACRO_NAME).read_text("ascii").replace("PYTHON", python)


@click.command(short_help="Print or install a macro for ImageJ and Fiji.")
@click.option(
    "--install",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of ImageJ or Fiji, such as Fiji.app, or its plugins folder.",
)
@click.option("--overwrite", is_flag=True, help="Replace an installed macro that differs.")
def imagej(folder: Path | None, overwrite: bool) -> None:
    """Print a macro that denoises the open image in ImageJ or Fiji, or put it in the Plugins menu."""
    from sparsenb.files.guard import Guard, check_file
    from sparsenb.io.output_path import OutputPath

    if folder is None:
        click.echo(macro(), nl=False)
        return
    plugins = folder if folder.resolve().name == "plugins" else folder / "plugins"
    if not plugins.is_dir():
        raise InputError(f"{folder} has no plugins folder: give the folder of ImageJ or Fiji")
    target = OutputPath.of(plugins / MACRO_NAME)
    check_file(target, Guard([]), overwrite or target.read() == macro().encode())
    target.write(macro().encode())
    click.echo(f"Wrote {plugins / MACRO_NAME}\nRestart ImageJ, and choose Plugins > Denoise with sparsenb.")
