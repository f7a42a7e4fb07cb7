"""`sparsenb learn`."""

from typing import Any

import click


@click.command(short_help="Learn a dictionary from a noisy image.")
@click.argument("path", metavar="IN")
@click.argument("output", metavar="DICT")
@click.option("--atoms", "n_atoms", default=256, show_default=True, help="How many atoms to learn.")
@click.option("--patch", default=8, show_default=True, help="A patch's side, in pixels.")
@click.option("--planes", default=1, show_default=True, help="A patch's depth along a stack.")
@click.option("--sigma", type=float, help="The noise level, in the file's stored units, if known.")
@click.option("--penalty", type=float, help="The Lasso's penalty. By default, three times the noise level.")
@click.option("--steps", default=1000, show_default=True, help="Batches of 512 patches to learn from.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For every random choice.")
@click.option("--axes", metavar="LETTERS", help="One letter per axis, such as ZYX, TCYX or YXS.")
@click.option("--nodata", type=float, help="A value that marks missing pixels.")
@click.option("--series", metavar="NAME|NUMBER", help="The series or variable to learn from.")
@click.option("--overwrite", is_flag=True, help="Replace an existing dictionary.")
def learn(
    path: str, output: str, patch: int, planes: int, series: str | None, overwrite: bool, **options: Any
) -> None:
    """Learn a dictionary from a noisy image of any size, for `denoise --dictionary`."""
    import sparsenb
    from sparsenb.dictionaries import save_dictionary
    from sparsenb.files.guard import Guard, check_file
    from sparsenb.io.output_path import OutputPath
    from sparsenb.io.reading import read_source

    saved = OutputPath.of(output)
    check_file(saved, Guard(read_source(path).files), overwrite)
    sides = (patch, patch) if planes == 1 else (planes, patch, patch)
    dictionary = sparsenb.learn_dictionary(sparsenb.open(path, series=series), patch=sides, **options)
    with saved.as_local_file() as file:
        save_dictionary(dictionary, file)
    click.echo(f"Saved {len(dictionary)} atoms of {' x '.join(map(str, sides))} pixels to {saved}")
