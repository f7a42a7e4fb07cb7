"""What the words that describe a band or a variable say about the quantity in it."""

import re
from typing import NamedTuple, Self

FLAGS = "an array of flags or classes"


def _ending_in(nouns: str, starting: str = "(?!)") -> re.Pattern[str]:
    """A phrase is about its last noun: a "sun angle" is an angle, and "angle-corrected reflectance" none."""
    return re.compile(rf"(.* )?({nouns})( \d+m?)?|({starting})( .*)?")


_SURE_FLAGS = _ending_in(
    "flags?|bitmask|fmask|qa|qc|scl|udm2?|classification|land ?cover|(cloud|water|land|data) ?mask",
    r"qa\d*|qc|scl|fmask",
)
# A stain may have such a name too, as in "cell mask" or "GFP label".
_LIKELY_FLAGS = _ending_in("masks?|labels?|class|classes|segmentation|quality|clm|lulc", "mask|msk")
# What comes along with imagery, and is no picture of the scene.
_ANCILLARY = {
    "a terrain model": _ending_in(
        "dem|dsm|dtm|nasadem|srtm|elev|elevation|altitude|terrain|topo|topography|orography|bathymetry"
        "|slope|aspect|hillshade|(terrain|ground) height|(elevation|terrain|surface) model",
        "dem|height above",
    ),
    "an array of probabilities": _ending_in(
        "(cloud|snow)?prob|proba|probability|probabilities|(cld|snw)prb|clp|cld|snw|confidence|likelihood"
        "|cloud (score|cover|fraction)|s2cloudless",
        "prob|probability",
    ),
    "an array of angles": _ending_in(
        "angles?|zenith|azimuth|incidence|inc|inc map|lia|[sv][za]a|raa|(sun|view|solar|sensor) ?(zen|az)",
        "angle",
    ),
    "a by-product of atmospheric correction": _ending_in("aot|wvp|(atmos|atmospheric) opacity"),
}
ANCILLARY = frozenset(_ANCILLARY)
_ANGLE_UNITS = re.compile("deg|degrees?")
_LENGTH_UNITS, _HEIGHT = re.compile("m|met(er|re)s?"), re.compile("z|h|height|hgt|data")
_MEASURED = re.compile(
    r"\b(reflectance|radiance|temperature|backscatter|intensity|thermal|cirrus|(lwir|swir|tir|nir)\d*)\b"
)
_NO_UNITS = re.compile(r"|1|-|none|n/?a|unitless|dimensionless|dn|.*\b(bits?|class|classes|flags?|index)\b.*")
_COMPUTED = _ending_in(r"[mg]?nd[a-z]{1,2}i|ndre|evi2?|[mo]?savi|d?nbr2?|bsi|rvi|index|ratio|difference")


def _words(text: str) -> str:
    """In lower case, without punctuation and without what stands in brackets."""
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", re.sub(r"\([^()]*\)", " ", text[:200]))
    return " ".join(re.findall("[a-z0-9]+", spaced.lower()))


class Quantity(NamedTuple):
    """Make one with `of`."""

    phrases: tuple[str, ...]  # its name first
    units: str  # empty for a plain number

    @classmethod
    def of(cls, name: str, descriptions: tuple[str, ...], units: str) -> Self:
        units = units.strip().lower()[:200]
        return cls(tuple(map(_words, (name, *descriptions))), "" if _NO_UNITS.fullmatch(units) else units)

    def _is(self, kind: re.Pattern[str]) -> bool:
        """A description of a measurement may end in anything, as "reflectance at nadir angle" does."""
        name, *descriptions = self.phrases
        phrases = [name, *(phrase for phrase in descriptions if not _MEASURED.search(phrase))]
        return any(map(kind.fullmatch, phrases))

    @property
    def is_flags(self) -> bool:
        return self._is(_SURE_FLAGS)

    @property
    def is_measured(self) -> bool:
        return bool(self.units) or any(map(_MEASURED.search, self.phrases))

    @property
    def is_computed(self) -> bool:
        """Whether it is made from other bands, and so has their noise and none of its own."""
        return self._is(_COMPUTED)

    @property
    def beside_imagery(self) -> str | None:
        """What it is taken for where there is other imagery, if not for more of that."""
        if self.is_flags or _LIKELY_FLAGS.fullmatch(self.phrases[0]):
            return FLAGS
        if _ANGLE_UNITS.fullmatch(self.units):
            return "an array of angles"
        if _LENGTH_UNITS.fullmatch(self.units) and _HEIGHT.fullmatch(self.phrases[0]):
            return "a terrain model"
        return next((what for what, kind in _ANCILLARY.items() if self._is(kind)), None)
