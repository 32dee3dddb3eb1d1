"""What a column's heading says: a name, and perhaps a unit."""

import re
import unicodedata
from functools import lru_cache

SECONDS_IN = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "day": 86400, "week": 604800}
_SPELLINGS = {
    "ms": "ms msec millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "day": "d day days",
    "week": "wk week weeks",
    "month": "month months",
    "year": "y yr yrs year years",
}
_TIME_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
DATE_WORDS = frozenset(["date", "dates", "datetime", "date/time", "timestamp"])
TIME_WORDS = DATE_WORDS | {word for word in _TIME_UNITS if len(word) > 3 or word == "day"} | {"time", "times"}


@lru_cache(maxsize=8192)
def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit in a heading such as Mass (mg)."""
    heading = unicodedata.normalize("NFKC", heading[:200]).strip()
    match = re.fullmatch(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]", heading, re.DOTALL)
    return (match[1], match[2].strip()) if match else (heading, "")


@lru_cache(maxsize=8192)
def simplified(heading: str) -> str:
    """Without letter case, a unit in brackets, or the marks between words."""
    return re.sub(r"[\s_.\-]+", "", split_unit(heading)[0]).casefold()


def time_unit(word: str) -> str | None:
    return _TIME_UNITS.get(word.casefold().rstrip("."))


def time_unit_of(heading: str) -> str | None:
    """The unit in "Time (h)", "time_h" or "hours"."""
    name, unit = split_unit(heading)
    return time_unit(unit or re.split(r"[\s_/,]+", name)[-1])


def is_unit(cell: str) -> bool:
    """Whether the cell shows that its row holds units, and so is no row of data."""
    shape = re.search(r"(?i)^[(\[].*[)\]]$|[%°]|\w/\w|^units?$|yyyy|h:mm|m:ss", cell)
    return bool(time_unit(cell) or (shape and cell.casefold() not in ("n/a", "#n/a", "n/d", "#div/0!")))
