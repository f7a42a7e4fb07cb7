"""A plan in sentences for users: what will be left alone, and why."""

import logging
from collections.abc import Callable, Iterable, Sequence

from sparsenb.engine.missing import LINE
from sparsenb.engine.plan import Plan
from sparsenb.noise.model import numbered

logger = logging.getLogger(__name__)


def notes_on(plan: Plan) -> list[str]:
    """One sentence for each finding, with the bands that it concerns."""
    sentences = []
    for note, indices in _bands_by_note(plan, _notes_on_band).items():
        if len(indices) == len(plan.bands):
            sentences.append(f"{note[0].upper()}{note[1:]}.")
        else:
            sentences.append(f"{numbered('Band', indices)}: {note}.")
    return sentences


def log_doubts(plan: Plan, image_name: str) -> None:
    """Say which bands may stay noisy, because their noise could not be measured well."""
    for note, indices in _bands_by_note(plan, _doubts_on_band).items():
        logger.warning("sparsenb may leave noise in %s: %s", name_bands(plan, indices, image_name), note)


def name_bands(plan: Plan, indices: Sequence[int], image_name: str) -> str:
    is_whole_image = len(indices) == len(plan.bands)
    return image_name if is_whole_image else f"{numbered('band', indices)} of {image_name}"


def _bands_by_note(plan: Plan, notes_of: Callable[[Plan, int], Iterable[str]]) -> dict[str, list[int]]:
    concerned: dict[str, list[int]] = {}
    for index in range(len(plan.bands)):
        for note in notes_of(plan, index):
            concerned.setdefault(note, []).append(index)
    return concerned


def _notes_on_band(plan: Plan, index: int) -> Iterable[str]:
    band = plan.bands[index]
    if not plan.job.is_chosen(index):
        yield "not among the chosen bands, so copied exactly"
        return
    if band.classes:
        yield "the values look like flags or classes, so they are copied exactly"
        return
    for value in band.missing.values:
        if value != plan.job.settings.nodata:
            yield f"every pixel of {value:g} counts as fill, and stays"
    for value in band.missing.in_lines:
        yield f"pixels of {value:g} count as fill in a row or column of {LINE} or more, and otherwise as data"
    if band.missing.guess_fill:
        yield "a square of 16×16 equal pixels counts as fill, unless the guess is turned off"
    for value in band.missing.never_fill:
        yield f"pixels of {value:g} lie within the noise, so they count as data"
    if band.noise.note:
        yield band.noise.note


def _doubts_on_band(plan: Plan, index: int) -> Iterable[str]:
    noise = plan.bands[index].noise
    if noise.note and index not in plan.copied_bands:
        yield noise.note
