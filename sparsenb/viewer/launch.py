"""The viewer in a notebook, and behind a server on this machine."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import xarray as xr

from sparsenb.errors import InputError
from sparsenb.files.command import denoise_call
from sparsenb.files.preview import Preview
from sparsenb.geometry.tiling import Window
from sparsenb.support.array_types import AnyArray
from sparsenb.viewer.explorer import Explorer, pn
from sparsenb.viewer.screens import Screens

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
    describe_call = partial(_python_call, isinstance(data, xr.DataArray), preview.job.axes)
    return Explorer(Screens(preview, options, describe_call))


def _python_call(is_labelled: bool, letters: str, options: dict[str, Any], core: Window) -> str:
    index = ", ".join(
        f"{part.start}:{part.stop}" if letter in "YX" or part.stop - part.start > 1 else str(part.start)
        for letter, part in zip(letters, core, strict=True)
    )
    return f"{denoise_call(is_labelled, **options)}[{index}]"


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
