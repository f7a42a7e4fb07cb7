"""Choosing the writer for an output's name."""

from collections.abc import Set
from pathlib import Path

from sparsenb.errors import InputError
from sparsenb.io.model import Source
from sparsenb.io.registry import Output, outputs
from sparsenb.io.writer import Writer


def output_named(format: str) -> Output:
    if format not in outputs():
        raise InputError(f"format must be one of {', '.join(outputs())}, not {format!r}")
    return outputs()[format]


def writer_for(format: str, source: Source) -> type[Writer]:
    return output_named(format).writer(source)


def _implied_by(name: str) -> list[Output]:
    """The outputs with the longest suffix that the name ends in: ".ome.tif" says more than ".tif"."""
    endings = [s for output in outputs().values() for s in output.suffixes if name.lower().endswith(s)]
    longest = max(endings, key=len, default=None)
    return [output for output in outputs().values() if longest in output.suffixes]


def implies_format(name: str) -> bool:
    return bool(_implied_by(name))


def format_for(name: str, source: Source, dtypes: Set[str]) -> str:
    """The format that a name implies. Of those with that suffix, it is the one that keeps the most."""
    if candidates := _implied_by(name):
        return max(candidates, key=lambda output: output.fit(source, dtypes)).name
    usual = ", ".join(sorted({output.suffixes[0] for output in outputs().values()}))
    raise InputError(f"cannot tell a format that can be written from the name {name}: end it in {usual}")


def name_in_folder(source: Source, name: str, format: str | None) -> str:
    """The name of an input's output, where only the folder is given."""
    if format is None and source.own_output and implies_format(name):
        return name
    stem = Path(name).stem.removesuffix(".ome")
    output = output_named(format or format_for("any.tif", source, {"float32"}))
    return stem + output.suffixes[0]
