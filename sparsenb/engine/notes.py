"""A plan in sentences for users: what will be left alone, and why."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from sparsenb.engine.missing import LINE
from sparsenb.engine.plan import Plan
from sparsenb.labels.bands import ALPHA_BAND, MASK
from sparsenb.labels.quantities import FLAGS
from sparsenb.noise.model import numbered

logger = logging.getLogger(__name__)

Named = Sequence[tuple[Plan, str]]  # images, with what messages call them
_Notes = Callable[[Plan, int], Iterable[str]]
_MOST_LISTED = 16


def notes_on(plan: Plan, *, fill_rules: bool = True) -> list[str]:
    """One sentence for each finding, with the bands that it concerns."""
    sentences = []
    for note, indices in _bands_by_note(plan, partial(_notes_on_band, fill_rules=fill_rules)).items():
        if len(indices) == len(plan.bands):
            sentences.append(f"{note[0].upper()}{note[1:]}.")
        else:
            sentences.append(f"{numbered('Band', indices, plan.job.band_names)}: {note}.")
    return sentences + _advice([(plan, "the image")])


def doubts(images: Named, file: str = "") -> str | None:
    """One message on all the bands that may stay noisy: why, and what would help."""
    found = _places_by_note(images, _doubts_on_band)
    causes = "; and in ".join(f"{_listed(places, file)}: {note}" for note, places in found.items())
    return " ".join([f"sparsenb may leave noise in {causes}.", *_advice(images)]) if found else None


def copied_unasked(images: Named) -> str | None:
    """One message on all the bands that are taken for something other than imagery."""
    found = _places_by_note(images, _guess_on_band)
    if not found:
        return None
    guesses = "; ".join(f"{_listed(places)} {guess}" for guess, places in found.items())
    return f"{guesses}. Such a band is copied exactly, unless you name it in bands."


def log_doubts(images: Named, file: str = "") -> None:
    if message := doubts(images, file):
        logger.warning("%s", message)


def _advice(images: Named) -> list[str]:
    """Sigma is no help with radar, whose noise is in proportion to its signal."""
    doubted = [
        (plan, name, at) for plan, name in images for at in _all(plan) if any(_doubts_on_band(plan, at))
    ]
    others = [(plan, name, at) for plan, name, at in doubted if not _is_radar(plan, at)]
    sigmas = {
        name if len(plan.bands) == 1 else _name_bands(plan, [at], name if len(images) > 1 else ""): sigma
        for plan, name, at in others
        if (sigma := plan.bands[at].noise.plausible_sigma)
    }
    ways = []
    if any(not plan.job.settings.calm for plan, _, _ in doubted):
        ways.append(
            "point at a calm region to measure it on, such as open water or empty background (calm, --calm)"
        )
    if others:
        ways.append("give sigma" + " where the data is not radar" * (len(others) < len(doubted)))
    sentences = [f"To remove more, {', or '.join(ways)}."] if ways else []
    if len(sigmas) > _MOST_LISTED:
        sizes = (
            f"{min(sigmas.values()):.3g} in the quietest band and {max(sigmas.values()):.3g} in the loudest"
        )
    else:
        sizes = ", ".join(
            f"{sigma:.3g}" + f" in {place}" * (len(doubted) > 1) for place, sigma in sigmas.items()
        )
    return [*sentences, f"A plausible sigma is at most {sizes}."] if sigmas else sentences


def _is_radar(plan: Plan, index: int) -> bool:
    return plan.bands[index].noise.kind == "speckle" or isinstance(plan.job.stated_noise(index), str)


def _all(plan: Plan) -> range:
    return range(len(plan.bands))


def _name_bands(plan: Plan, indices: Sequence[int], image: str) -> str:
    if plan.job.label(0).is_variable:
        return _listed([repr(plan.job.label(index).name) for index in indices])
    if len(indices) == len(plan.bands):
        return image
    return _listed([numbered("band", indices, plan.job.band_names)], image)


def _listed(places: Sequence[str], within: str = "") -> str:
    more = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
    return ", ".join(places[:_MOST_LISTED]) + more + (f" of {within}" if within else "")


def _places_by_note(images: Named, notes_of: _Notes) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for plan, name in images:
        for note, indices in _bands_by_note(plan, notes_of).items():
            places.setdefault(note, []).append(_name_bands(plan, indices, name))
    return places


def _bands_by_note(plan: Plan, notes_of: _Notes) -> dict[str, list[int]]:
    concerned: dict[str, list[int]] = {}
    for index in _all(plan):
        for note in notes_of(plan, index):
            concerned.setdefault(note, []).append(index)
    return concerned


def why_copied(plan: Plan, index: int) -> str | None:
    """What a band is, that it is not denoised."""
    if plan.bands[index].classes:
        return FLAGS
    if plan.job.is_chosen(index):
        return None
    return plan.job.label(index).copied or "not among the chosen bands"


def _guess_on_band(plan: Plan, index: int) -> Iterable[str]:
    why = why_copied(plan, index)
    if why and plan.job.settings.bands is None and why not in (ALPHA_BAND, MASK):
        yield "holds flags or classes" if why == FLAGS else f"is {why}"


def _notes_on_band(plan: Plan, index: int, fill_rules: bool) -> Iterable[str]:
    band = plan.bands[index]
    if why := why_copied(plan, index):
        yield f"it is {why}, so it is copied exactly"
        return
    if fill_rules:
        yield from _fill_rules_on_band(plan, index)
    if band.maps and plan.job.stated_maps(index):
        yield "the camera's maps even out its pixels first"
    elif band.maps:
        yield f"the sensor leaves the same pattern in every frame, which is taken out: {band.maps}"
    if band.faults:
        yield f"the other bands reveal faults, which are repaired: {', '.join(band.faults)}"
    if band.stripes:
        yield f"{band.stripes} are divided out"
    if band.noise.note:
        yield band.noise.note


def _fill_rules_on_band(plan: Plan, index: int) -> Iterable[str]:
    band = plan.bands[index]
    for value in band.missing.values:
        if value != plan.job.nodata(index):
            yield f"every pixel of {value:g} counts as fill, and stays"
    for value in band.missing.in_lines:
        yield f"pixels of {value:g} count as fill in a row or column of {LINE} or more, and otherwise as data"
    if band.missing.guess_fill:
        yield "a square of 16×16 equal pixels counts as fill, unless the guess is turned off"
    for value in band.missing.never_fill:
        yield f"pixels of {value:g} lie within the noise, so they count as data"


def _doubts_on_band(plan: Plan, index: int) -> Iterable[str]:
    noise = plan.bands[index].noise
    if noise.note and index not in plan.copied_bands:
        yield noise.note
