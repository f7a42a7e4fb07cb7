"""Numbering the cells of a 3-D box, so that a flat grid of threads can cover it."""

from sparsenb.kernels.cuda.runtime import device_function
from sparsenb.support.array_types import Shape

Cuboid = tuple[Shape, Shape]  # its corner and its shape


def box_of(planes: range, rows: range, columns: range) -> Cuboid:
    return (planes.start, rows.start, columns.start), (len(planes), len(rows), len(columns))


@device_function
def unravel(number: int, shape: Shape) -> tuple[int, int, int]:
    line = number // shape[2]
    return line // shape[1], line % shape[1], number % shape[2]


@device_function
def place_in(box: Cuboid, number: int) -> tuple[int, int, int]:
    corner, place = box[0], unravel(number, box[1])
    return corner[0] + place[0], corner[1] + place[1], corner[2] + place[2]


@device_function
def number_in(box: Cuboid, plane: int, row: int, column: int) -> int:
    corner, shape = box
    return ((plane - corner[0]) * shape[1] + row - corner[1]) * shape[2] + column - corner[2]
