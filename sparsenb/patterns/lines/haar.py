"""Filters along the last axis, which add in one order for every element. Beyond the ends they see zeros."""

from collections.abc import Sequence

from sparsenb.support.array_types import Array, ArrayModule, Floats


def padded(values: Array, before: int, after: int, xp: ArrayModule) -> Array:
    *others, width = values.shape
    result = xp.empty((*others, before + width + after), values.dtype)
    result[..., :before] = result[..., before + width :] = 0
    result[..., before : before + width] = values
    return result


def box_sums(values: Floats, width: int, xp: ArrayModule) -> Floats:
    """Over the `width` elements around each, which is a power of two."""
    sums, gap = padded(values, width // 2, width // 2 - 1, xp), 1
    while gap < width:
        sums, gap = sums[..., :-gap] + sums[..., gap:], 2 * gap
    return sums


def details_of(profile: Floats, count: int, xp: ArrayModule) -> list[Floats]:
    """The undecimated Haar transform: half the step between the means of 1, 2, 4... elements on each side."""
    details = []
    for scale in range(count):
        gap = 2**scale
        wide = padded(profile, gap // 2, gap - gap // 2, xp)
        left, right = wide[..., :-gap], wide[..., gap:]
        profile = (left + right) / 2
        details.append((right - left) / 2)
    return details


def profile_of(details: Sequence[Floats], xp: ArrayModule) -> Floats:
    """The inverse of `details_of`, less what is coarser than the details."""
    profile = xp.zeros_like(details[0])
    for scale, detail in reversed(list(enumerate(details))):
        gap = 2**scale
        as_right, as_left = (
            padded(side, gap - gap // 2, gap // 2, xp) for side in (profile + detail, profile - detail)
        )
        profile = (as_right[..., :-gap] + as_left[..., gap:]) / 2
    return profile
