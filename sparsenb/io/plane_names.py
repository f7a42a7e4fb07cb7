"""How files are arranged, going by the numbers in their names. What the names leave in doubt is refused."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from sparsenb.errors import InputError
from sparsenb.io.model import UNNAMED
from sparsenb.io.name_dates import Fields, compact_dates, date_pattern, fields_of, readings

_SERIES = "P"
_AXIS_WORDS = {
    "Z": "z slice plane",
    "T": "t tp tm time timepoint frame",
    "C": "c ch chn channel w",
    "S": "b band",
    _SERIES: "p pos position s site tile xy m well field fld fov row col",
}
_LETTERS = {word: letter for letter, words in _AXIS_WORDS.items() for word in words.split()}
# PerkinElmer's Opera and Operetta: r01c01f01p01-ch1sk1fk1fl1
_OPERA = re.compile(r"r\d+c\d+f\d+p\d+")
_OPERA_LETTERS = _LETTERS | {"r": _SERIES, "c": _SERIES, "f": _SERIES, "p": "Z", "sk": "T"}
_WELL = r"(?<![A-Za-z0-9])[A-P]\d\d(?![A-Za-z0-9])"
_FIELD = r"(?<![A-Za-z])(?i:s|f|fld|site|field)[ _-]?\d"
_GUID = r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}"  # ImageXpress adds one to each name
_SMALLEST_STAMP = 10_000  # such as hhmmss or a year and its day, whose steps are uneven

Value = Fraction | Fields | str


class Stack(NamedTuple):
    """`members` are positions in the list of names, in C order."""

    name: str
    counts: tuple[int, ...]
    letters: str
    members: list[int]


class _Counter(NamedTuple):
    """What stands at one place in the names. `doubt` counts only if the order depends on this."""

    word: str
    letter: str
    texts: Sequence[str]
    values: Sequence[Value]
    doubt: str | None = None

    def distinct(self, members: Sequence[int]) -> list[str]:
        """The texts of these files' values, in order."""
        by_value = {self.values[at]: self.texts[at] for at in members}
        return [by_value[value] for value in sorted(by_value)]

    def describe(self, members: Sequence[int]) -> str:
        texts = self.distinct(members)
        return f"{self.word or 'a number'} from {texts[0]} to {texts[-1]} ({len(texts)} values)"


def arrange(names: Sequence[str]) -> list[Stack]:
    """One stack for each well, field or position, from two or more names without their suffixes."""
    all_counters = _counters(names)
    counters = _needed(all_counters, names)
    series = [counter for at, counter in enumerate(counters) if _marks_series(counter, counters[at + 1 :])]
    if len(counters) == 1 and len(counters[0].word) == 1:
        series = []  # s1, s2, ... may as well be slices, so they stay one array that --axes can rename
    groups = defaultdict(list)
    for at in range(len(names)):
        groups[tuple(counter.values[at] for counter in series)].append(at)
    axes = [counter for counter in counters if counter not in series]
    naming = [c for c in all_counters if c in series or (series and c.letter == _SERIES)]
    return [
        _stack("".join(c.word + c.texts[members[0]] for c in naming) or "stack", axes, members, names)
        for _, members in sorted(groups.items())
    ]


def _marks_series(counter: _Counter, later: Sequence[_Counter]) -> bool:
    """In cell1_z1 and cell2_z1, the first number counts stacks."""
    return counter.letter == _SERIES or (counter.letter == UNNAMED and any(c.letter in "ZT" for c in later))


def _respelled(name: str) -> str:
    name = re.sub(_GUID, "", name)
    return re.sub(r"(?i)(z[ _-]*\d+)p(\d)", r"\1.\2", name)  # z0p5


def _counters(names: Sequence[str]) -> list[_Counter]:
    plain = list(map(_respelled, names))
    rows = {found[0][0] for name in plain if (found := re.search(_WELL, name))}
    has_wells = len(rows) > 1 or re.search(f"{_WELL}.*{_FIELD}", plain[0])
    dates = date_pattern(plain)
    number = rf"[-+]?(?!{dates})\d+(?:[.,](?!{dates})\d+)?"
    pattern = re.compile(f"({_WELL}|{dates}|{number})" if has_wells else f"({dates}|{number})", re.ASCII)
    parts = [pattern.split(name) for name in plain]
    words = [word.lower() for word in parts[0][::2]]
    for name, part in zip(names, parts, strict=True):
        if [word.lower() for word in part[::2]] != words:
            raise InputError(
                f"{names[0]} and {name} differ in more than a number, so they are no stack: "
                "select its planes with a pattern, or give an output folder to denoise each file alone"
            )
    letters = _LETTERS | {"f": _SERIES} if has_wells else _LETTERS
    if _OPERA.search(names[0].lower()):
        letters = _OPERA_LETTERS
    columns = zip(*(part[1::2] for part in parts), strict=True)
    return [
        _counter(before, texts, after, letters, dates)
        for (before, after), texts in zip(itertools.pairwise(words), columns, strict=True)
    ]


def _counter(before: str, texts: Sequence[str], after: str, letters: dict[str, str], dates: str) -> _Counter:
    word = re.findall("([a-z]*)[ _=#]*$", before)[0]
    if any(text[0].isalpha() for text in texts):
        return _Counter("", _SERIES, texts, texts)
    if any(re.fullmatch(dates, text) for text in texts):
        return _dates(texts, list(map(fields_of, texts)))
    # A hyphen that every name has right after a word only separates it from its number.
    if all(text.startswith("-") for text in texts) and not before.endswith((" ", "_", "=", "-", "(")):
        texts = [text[1:] for text in texts]
    letter = letters.get(word, "C" if after.startswith("nm") else UNNAMED)
    if compact := compact_dates(texts):
        return _dates(texts, compact)
    return _Counter(word, letter, texts, _numbers(texts))


def _numbers(texts: Sequence[str]) -> list[Fraction]:
    wholes, _, parts = zip(*(text.replace(",", ".").partition(".") for text in texts), strict=True)
    may_count = len(set(wholes)) == 1 and all(parts) and "-" not in wholes[0]
    shortest = min(map(len, parts))
    are_decimals = any(len(part) > shortest and part.startswith("0") for part in parts)  # 0.09 and 0.1
    if may_count and not are_decimals:
        after_point = set(map(int, parts))
        if max(after_point) - min(after_point) < len(after_point):
            return list(map(Fraction, parts))  # scan1.9 and scan1.10
    return [Fraction(text.replace(",", ".")) for text in texts]


def _dates(texts: Sequence[str], fields: Sequence[Fields]) -> _Counter:
    possible = readings(fields)
    orders = {tuple(sorted(range(len(texts)), key=reading.__getitem__)) for reading in possible}
    if len(orders) == 1:
        return _Counter("date", "T", texts, possible[0])
    doubt = f"the order of dates such as {min(texts)} and {max(texts)} is not clear: write them as 2024-12-31"
    return _Counter("date", "T", texts, fields, doubt)


def _needed(counters: Sequence[_Counter], names: Sequence[str]) -> list[_Counter]:
    """Without those that only follow others, as a time stamp follows a counter."""
    everything = range(len(names))

    def precedence(counter: _Counter) -> tuple[bool, ...]:
        return bool(counter.doubt), counter.letter == UNNAMED, counter.word == "date"

    needed, keys = [], [()] * len(names)
    for counter in sorted(
        counters, key=lambda c: (precedence(c), len(set(c.values)), bool(_gap(c, everything)))
    ):
        finer = [(*key, value) for key, value in zip(keys, counter.values, strict=True)]
        if len(set(finer)) > len(set(keys)):
            if counter.doubt:
                raise InputError(counter.doubt)
            needed.append(counter)
            keys = finer  # type: ignore[assignment]
    owners: dict[tuple[Value, ...], int] = {}
    for at, key in enumerate(keys):
        if owners.setdefault(key, at) != at:
            raise InputError(f"the files {names[owners[key]]} and {names[at]} have the same numbers")
    return [counter for counter in counters if counter in needed]


def _gap(counter: _Counter, members: Sequence[int]) -> tuple[str, str] | None:
    """The neighbours between which a plane seems to be missing. Channels and bands may be any choice."""
    numbers = sorted({value for at in members if isinstance(value := counter.values[at], Fraction)})
    if len(numbers) < 3 or counter.letter not in ("Z", "T", UNNAMED):
        return None
    steps = [high - low for low, high in itertools.pairwise(numbers)]
    # The margin allows for rounded positions and for jitter in times.
    too_long = Fraction(3, 2) * min(steps)
    long_steps = [at for at, step in enumerate(steps) if step >= too_long]
    is_counted = min(steps) == 1 or 2 * len(long_steps) <= len(steps)
    may_be_uneven = counter.letter != "Z" and (numbers[0] >= _SMALLEST_STAMP or not is_counted)
    if not long_steps or may_be_uneven:
        return None
    texts = counter.distinct(members)
    return texts[long_steps[0]], texts[long_steps[0] + 1]


def _stack(name: str, counters: Sequence[_Counter], members: list[int], names: Sequence[str]) -> Stack:
    varying = [counter for counter in counters if len(counter.distinct(members)) > 1]
    counts = tuple(len(counter.distinct(members)) for counter in varying)
    understood = " and ".join(counter.describe(members) for counter in varying)
    seen = f"the {len(members)} files named like {names[members[0]]} count {understood}"
    if math.prod(counts) != len(members):
        raise InputError(
            f"{seen}, which takes {math.prod(counts)} files: is one missing, or are they two stacks?"
        )
    for counter in varying:
        if gap := _gap(counter, members):
            raise InputError(
                f"{seen}, with a gap between {gap[0]} and {gap[1]}: is one missing, or are they two stacks? "
                "If neither, number them without gaps"
            )
    in_order = sorted(members, key=lambda at: [counter.values[at] for counter in varying])
    return Stack(name, counts, "".join(counter.letter for counter in varying), in_order)
