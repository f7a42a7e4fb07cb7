"""Dates and times of day in file names. Numbers are taken for one only if all the names bear that out."""

import re
from collections.abc import Sequence
from datetime import date

Fields = tuple[int, ...]

_YEAR = r"(?:19|20)\d\d"
_DATES = (
    rf"{_YEAR}[-_.]\d\d?[-_.]\d\d?",
    rf"\d\d?[-_.]\d\d?[-_.]{_YEAR}",
    r"\d\d-\d\d-\d\d",
    r"\d\d\.\d\d\.\d\d",
)
_CLOCKS = (r"[Tt _-]+\d\d[-_.:h]\d\d[-_.:m]\d\d", r"[Tt _-]+\d\d[-_:h]\d\d(?![-_.:]\d)")
_MONTH = "(?:0[1-9]|1[0-2])"
# Each comes before the shorter ones that it starts with.
_FORMS = (
    *(day + clock for day in _DATES for clock in _CLOCKS),
    rf"{_YEAR}{_MONTH}[0-3]\d[Tt_-]?(?:\d\d){{2,3}}",
    *_DATES,
    rf"{_YEAR}[-_.]{_MONTH}",
    rf"{_MONTH}[-_.]{_YEAR}",
)


def date_pattern(names: Sequence[str]) -> str:
    """A regular expression for the dates that these names have. It matches nothing if they have none."""
    patterns = [rf"(?<!\d){form}(?!\d)" for form in _FORMS]
    return "|".join(pattern for pattern in patterns if _finds_dates(pattern, names)) or "(?!)"


def _finds_dates(pattern: str, names: Sequence[str]) -> bool:
    rows = []
    for name in names:
        if not (found := re.search(pattern, name, re.ASCII)):
            return False
        rows.append(fields_of(found[0]))
    return bool(readings(rows)) and not _ends_in_counter(rows)


def fields_of(text: str) -> Fields:
    is_compact = re.match(r"\d{8}", text)
    return tuple(map(int, re.findall(r"^\d{4}|\d\d" if is_compact else r"\d+", text)))


def _ends_in_counter(rows: Sequence[Fields]) -> bool:
    """Whether what could be minutes or seconds counts up from 0 or 1, and never gets to 59."""
    width = len(rows[0])
    is_bare_date = width <= 3 and max(rows[0]) > 99
    minutes = 4 if width > 3 else 1
    varying = [at for at in range(minutes, width) if len({row[at] for row in rows}) > 1]
    if is_bare_date or not varying:
        return False
    last = varying[-1]
    before = {value: {row[:last] for row in rows if row[last] == value} for value in (0, 1, 2, 59)}
    return bool(before[1] & (before[0] | before[2])) and not before[59]


def compact_dates(texts: Sequence[str]) -> list[Fields] | None:
    """The fields of numbers that are all like 20231130, or all like 30112023."""
    day = "([0-3][0-9])"
    for pattern in (f"({_YEAR})([01][0-9]){day}", f"{day}{day}({_YEAR})"):
        found = [match for text in texts if (match := re.fullmatch(pattern, text))]
        rows = [tuple(map(int, match.groups())) for match in found]
        if len(found) == len(texts) and readings(rows):
            return rows
    return None


def readings(rows: Sequence[Fields]) -> list[list[Fields]]:
    """Each way of putting the largest unit first that suits all the names."""
    if len(set(map(len, rows))) > 1 or not all(_is_time(*row[3:]) for row in rows):
        return []
    if len(rows[0]) == 2:
        return _months(rows)
    orders = [(0, 1, 2), (2, 1, 0), (2, 0, 1)]  # year first, day first and month first
    arranged = [[(*(row[at] for at in order), *row[3:]) for row in rows] for order in orders]
    valid = [reading for reading in arranged if all(_is_date(*row[:3]) for row in reading)]
    return [*valid, list(rows)] if all(_is_time(*row[:3]) for row in rows) else valid


def _months(rows: Sequence[Fields]) -> list[list[Fields]]:
    """They could be numbers within each year, unless they run through a December into another."""
    reading: list[Fields] = [(max(row), min(row)) for row in rows]
    last_year = max(reading)[0]
    return [reading] if any(month == 12 and year < last_year for year, month in reading) else []


def _is_date(year: int, month: int, day: int) -> bool:
    try:
        date(year + 2000 if year < 100 else year, month, day)
    except ValueError:
        return False
    return True


def _is_time(hour: int = 0, minute: int = 0, second: int = 0) -> bool:
    return hour < 24 and minute < 60 and second < 60
