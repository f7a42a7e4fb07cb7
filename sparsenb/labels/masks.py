"""A mask that is one of an image's own bands, or a variable beside it."""

from typing import NamedTuple, Self

import numpy as np

from sparsenb.support.array_types import AnyArray


class NamedMask(NamedTuple):
    """It hides the pixels at which it has one of `values`, or without any, where it is not zero."""

    name: str
    values: tuple[int, ...] = ()

    @classmethod
    def of(cls, text: str) -> Self:
        """From "cloud", or from "SCL=3,8,9"."""
        name, _, listed = text.rpartition("=")
        try:
            return cls(name, tuple(map(int, listed.split(",")))) if name else cls(text)
        except ValueError:
            return cls(text)

    def hides(self, pixels: AnyArray) -> AnyArray:
        return np.isin(pixels, self.values) if self.values else pixels != 0

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(str, self.values))}" if self.values else self.name
