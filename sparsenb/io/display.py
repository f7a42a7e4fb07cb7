"""How TIFF, PNG and JPEG say that pixels are to be shown."""

import numpy as np

from sparsenb.io.pixels import Array

# Names in `Image.extras`.
ORIENTATION = "orientation"  # as TIFF and EXIF number it
COLOR_TABLE = "colour table"  # (3, 256) bytes


def is_ramp(table: Array) -> bool:
    """Microscopy software saves intensities with a smooth colour table. Its ends may mark saturation."""
    if table.shape[1] < 256:
        return False
    steps = np.abs(np.diff(table[:, 1:-1].astype(int)))
    return 0 < steps.max() <= table.max() / 8


def ramp_color(table: Array) -> str:
    """The "RRGGBB" towards which a table of bytes runs, or from which an inverted one does."""
    ends = np.asarray(table, np.uint8)[:, [-2, 1]].sum(axis=0)
    return np.asarray(table, np.uint8)[:, -1 if ends[0] >= ends[1] else 0].tobytes().hex().upper()
