"""The 24 pixels within two steps of a pixel."""

import numpy as np

from sparsenb.support.array_types import Integers, Shape

DOWN, ACROSS = np.delete(np.indices((5, 5)).reshape(2, -1) - 2, 12, 1)
DISTANCE = np.hypot(DOWN, ACROSS)


def places_around(rows: Integers, columns: Integers, shape: Shape) -> tuple[Integers, Integers]:
    """Their rows and columns, as (24, pixels). A pixel stands in for those of its own beyond an edge."""
    y, x = rows + DOWN[:, None], columns + ACROSS[:, None]
    inside = (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
    return np.where(inside, y, rows), np.where(inside, x, columns)
