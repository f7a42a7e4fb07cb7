"""The command line, or the Python call, that repeats a run."""

import math
import numbers
import os
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.files.options import RunOptions
from sparsenb.io.location import PathLike
from sparsenb.support.secrets import without_secrets

_DEFAULTS = {field.name: field.default for kind in (Settings, RunOptions) for field in fields(kind)}
_FLAGS = {"--no-guess-fill": "--no-fill-guess", "--progress": None}  # the command shows progress unasked


def denoise_command(input: PathLike, output: PathLike, **options: Any) -> str:
    """The command, quoted for this system's shell, without the passwords or signatures of any URL.

    The options are those of `denoise_file`, or the command's own values, such as the path of a noise model.
    An object that only Python can pass raises `InputError`.

    Examples
    --------
    >>> print(denoise_command("in.tif", "out.tif", method="fast", strength=1, sigma={"red": 3, "nir": 5}))
    sparsenb denoise in.tif out.tif --method fast --sigma red=3,nir=5
    """
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(map(without_secrets, command_words(input, output, **options)))


def command_words(input: PathLike, output: PathLike, **options: Any) -> list[str]:
    """The same as arguments for a process, with any secrets."""
    paths = [f"./{path}" if path.startswith("-") else path for path in (os.fspath(input), os.fspath(output))]
    return ["sparsenb", "denoise", *paths, *(word for item in options.items() for word in _option(*item))]


def _option(name: str, value: object) -> list[str]:
    default, spelled = _DEFAULTS.get(name), name.replace("_", "-")
    if value is None or (np.isscalar(value) and value == default) or (value is False and not default):
        return []
    if isinstance(value, bool | np.bool_):
        flag = f"--{spelled}" if value else f"--no-{spelled}"
        return list(filter(None, [_FLAGS.get(flag, flag)]))
    if name == "dtype" and not isinstance(value, str):
        value = np.dtype(value).name  # type: ignore[call-overload]
    return [f"--{spelled}", _text(name, value)]


def _text(name: str, value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return ",".join(f"{_band(name, band)}={_item(name, own)}" for band, own in value.items())
    if isinstance(value, Sequence | np.ndarray):
        return ",".join(_band(name, item) if name == "bands" else _item(name, item) for item in value)
    return _item(name, value)


def _band(name: str, band: object) -> str:
    if isinstance(band, str) and (band.isdecimal() or band != band.strip()):
        raise InputError(f"the command line cannot name the band {band!r} in {name}: give its number")
    return _item(name, band)


def _item(name: str, value: object) -> str:
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, slice) and value.step in (None, 1):
        return ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    if isinstance(value, str | os.PathLike) and "," not in os.fspath(value):
        return os.fspath(value)
    raise InputError(f"the command line has no way to pass this {name}")


def denoise_call(is_labelled: bool, **options: Any) -> str:
    """The call on an array named `data`. What is no plain value stands as a variable named after its option.

    Examples
    --------
    >>> print(denoise_call(False, sigma={"red": 3}, calm=np.s_[:50, 9:70], mask=np.eye(3)))
    sparsenb.denoise(data, sigma={'red': 3}, calm=[slice(None, 50), slice(9, 70)], mask=mask)
    """
    arguments = [f"{name}={_literal(value) or name}" for name, value in options.items()]
    if is_labelled:
        return f"data.sparsenb.denoise({', '.join(arguments)})"
    return f"sparsenb.denoise({', '.join(['data', *arguments])})"


def _literal(value: object) -> str:
    """Python source, or nothing."""

    def joined(items: Iterable[object], form: str) -> str:
        texts = list(map(_literal, items))
        return form.format(", ".join(texts)) if all(texts) else ""

    if isinstance(value, Mapping):
        texts = {key: _literal(item) for key, item in value.items()}
        return (
            "{" + ", ".join(f"{key!r}: {text}" for key, text in texts.items()) + "}"
            if all(texts.values())
            else ""
        )
    if isinstance(value, list | tuple):
        return joined(value, "[{}]")
    if isinstance(value, slice) and value.step is None:
        return joined((value.start, value.stop), "slice({})")
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value) if isinstance(value, str | int | float | None) else ""
