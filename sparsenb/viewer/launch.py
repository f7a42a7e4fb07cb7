"""The viewer in a notebook, and behind a server on this machine."""

import numbers
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import xarray as xr

from sparsenb.errors import InputError
from sparsenb.files.preview import Preview
from sparsenb.geometry.tiling import Window
from sparsenb.support.array_types import AnyArray
from sparsenb.viewer.explorer import Explorer, pn

_LOOPBACK = "127.0.0.1"


def explore(data: AnyArray, **options: Any) -> Explorer:
    """An interactive view of `denoise(data, **options)`, to display in a notebook.

    Parameters
    ----------
    data
        A NumPy, Dask or xarray array of any size.
    options
        Those of `denoise`. `method` and `strength` set where their controls start.

    Examples
    --------
    >>> import numpy as np
    >>> print(explore(np.random.default_rng(0).poisson(9, (3, 80, 90)), method="fast").call.object)
    sparsenb.denoise(data, method='fast')[1, 0:80, 0:90]
    """
    pn.extension(inline=True)  # a notebook then fetches no script from the network
    preview = Preview.of_array(data, **options)
    return Explorer(preview, partial(_python_call, isinstance(data, xr.DataArray), preview.job.axes, options))


def _python_call(
    labelled: bool, letters: str, options: dict[str, Any], changes: dict[str, Any], core: Window
) -> str:
    arguments = [f"{name}={_literal(name, value)}" for name, value in (options | changes).items()]
    parts = zip(letters, core, strict=True)
    index = ", ".join(
        f"{part.start}:{part.stop}" if letter in "YX" else str(part.start) for letter, part in parts
    )
    if labelled:
        return f"data.sparsenb.denoise({', '.join(arguments)})[{index}]"
    return f"sparsenb.denoise({', '.join(['data', *arguments])})[{index}]"


def _literal(name: str, value: object) -> str:
    """Plain values as Python source. Anything else stands as a variable named after its option."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(_literal(name, item) for item in value)}]"
    if isinstance(value, numbers.Real):
        return str(value)
    return repr(value) if isinstance(value, str | None) else name


def start_server(make_explorer: Callable[[], Explorer], port: int = 0) -> tuple[Any, str]:
    """A Bokeh server that listens on loopback alone, and its address. Run its `io_loop` to answer requests.

    The address holds a secret, so that other users of a shared machine cannot open the image.
    """
    prefix = f"/{secrets.token_urlsafe(16)}"
    try:
        server = pn.serve(
            {"view": lambda: make_explorer().layout},
            port=port,
            address=_LOOPBACK,
            prefix=prefix,
            title="sparsenb",
            show=False,
            start=False,
            verbose=False,
        )
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from error
    server.start()
    return server, f"http://localhost:{server.port}{prefix}/view"
