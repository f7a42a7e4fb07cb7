"""What the labels of one band say about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparsenb.labels.attributes import Attributes, text


@dataclass(frozen=True)
class BandLabel:
    """Any of the texts may be empty.

    Attributes
    ----------
    name
        What users call the band: its own name, or that of a variable which holds nothing else.
    long_name
        Whatever else describes it: its variable's name, `long_name` and `standard_name`.
    classes
        Whether it is declared to hold flags or classes, or a measurement. None if the pixels must tell.
    """

    name: str = ""
    units: str = ""
    long_name: str = ""
    classes: bool | None = None


def band_labels(variable: str, attrs: Attributes, names: Sequence[str], count: int) -> tuple[BandLabel, ...]:
    """For an array of `count` bands. Its `names` count only if there is one for each."""
    if len(names) != count or not any(names):
        names = [variable if count == 1 else ""] * count
    described = (_for_each(attrs, key, count) for key in ("units", "long_name", "standard_name"))
    return tuple(
        BandLabel(name, units, " ".join(filter(None, (variable, *others))))
        for name, units, *others in zip(names, *described, strict=True)
    )


def _for_each(attrs: Attributes, key: str, count: int) -> list[str]:
    """rioxarray lists a text for each band where they differ."""
    value = attrs.get(key)
    if isinstance(value, list | tuple | np.ndarray) and len(value) == count:
        return [text({key: item}, key) for item in value]
    return [text(attrs, key)] * count
