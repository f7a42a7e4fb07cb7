"""Lets small Dask arrays take the paths of large ones."""


def as_if_large(monkeypatch, **sides):
    """Tiles have about these sides, by the axes' letters, and chunks are cut and loaded anew."""

    def tile_shape(job, _):
        return tuple(min(sides.get(axis, size), size) for axis, size in zip(job.axes, job.shape, strict=True))

    monkeypatch.setattr("sparsenb.engine.sizing.lazy_tile_shape", tile_shape)
    monkeypatch.setattr("sparsenb.arrays.chunked.graph._SMALL_BYTES", 0)
