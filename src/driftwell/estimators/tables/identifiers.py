"""Finds the columns that label rows and measure nothing: identifiers, dates and running numbers.

A name counts only if the values fit it, so `phone` with 0 and 1 is a flag. Values count without
a name, unless the name is that of a quantity or another column shows that they measure something.
A bare array is a matrix of features, as all through scikit-learn, so no mere pattern counts there.
"""

import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.tables.frames import Cells, InputTable, are_whole, gaps_in, is_numeric


class Role(StrEnum):
    """What a column holds, if not measurements."""

    IDENTIFIER = "an identifier"
    INDEX = "the index"
    DATES = "dates or times"
    RUNNING = "a running number"
    # These two are filled like other columns, but never moved.
    CODES = "codes"
    CALENDAR = "part of a date"


# A few slips, or a code for "unknown", do not stop a column from holding dates.
NEARLY_ALL = 0.9
# A pattern in fewer values is chance, and more values than these only cost time.
FEWEST_TO_JUDGE, MOST_COMPARED = 8, 2_000
# Chance leaves no pair of equal values once in a thousand, where it should give this many.
TELLING_PAIRS = 7
# Few quantities are recorded to eight digits and also keep within one power of ten.
LONG_NUMBERS = range(8, 20)
# The years 2000 to 2039, as spreadsheets count days.
SERIAL_DAYS = 36_526, 51_135
# The same years in seconds since 1970. Clocks also count thousandths, millionths and billionths.
UNIX_TIMES = np.outer([1, 1e3, 1e6, 1e9], [946_684_800, 2_208_988_800])
CALENDAR = {
    r"(\w+_)?(year|yr|fy|jahr)": (1700, 2100),
    "quarter": (1, 4),
    "month|monat": (1, 12),
    "week": (1, 53),
    "day|weekday|day_of_week": (0, 31),
    "hour": (0, 24),
}

# These patterns see a name as its lower-case words, joined by underscores.
_NUMBER = "no|nr|num|number"
_WHO = (
    "patient|subject|subj|participant|respondent|person|individual|customer|client|user|employee"
    "|student|sample|specimen|record|account|row|obs"
)
_WHAT = (
    "pat|case|member|household|animal|acct|order|invoice|ticket|transaction|serial|card|policy"
    "|item|product|part|lot|batch|house|room|flight|tracking|ref|reference|passport|registration"
    "|site|study|visit|encounter|admission|clinic|hospital|cent(er|re)|school|child|family|hh"
    "|store|firm|town|geo|prod|device|sensor|session"
)
_ID = re.compile(
    rf"(^|_)(id|uuid|guid|rownames)(_({_NUMBER}|\d+))?$|^id_|^index_level_\d+$|^unnamed_0$"
    rf"|({_WHO}|{_WHAT})_?(id|key|{_NUMBER})$"
)
_HOLDER = re.compile(rf"({_WHO})(_code)?")
_REGISTERED = re.compile(
    r"(^|_)(zip|post_?code|postal|plz|(tele|cell)?phone|tel|telefon|mobile|fax|bar_?code|ean|upc"
    rf"|gtin|isbn|sku|ssn|mrn|iban|fips)(_?(code|{_NUMBER}|\d+))?$"
)
_PERHAPS_ID = re.compile(rf"(^|_)({_NUMBER}|key)$|[a-z]{{4}}(?<![aou])(?<!ac)id$|nummer$")
_INDEX = re.compile(r"column_1|index|idx")
_CODES = re.compile(r"(^|_)code$|^(clinic|hospital|site|cent(er|re)|store|batch)$")
_WHEN = re.compile(r"(^|_)(date|dob|datetime|timestamp|fecha)(_|$)(?<!_to_date)|datum$")
_CLOCK = re.compile(r"(^|_)(time|ts|epoch|unix|utc|zeit)(_|$)|_at$")
_QUANTITY = re.compile(
    r"(^|_)(age|birth|born|count|total|amount|income|salary|wage|pay|price|cost|revenue|sale|value"
    r"|earning|population|score|dose|weight|mass|height|length|size|volume|duration|temp|temperature)s?"
    rf"(_|$)|^(n|{_NUMBER})_"
)

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", "(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_PACKED_DATE = re.compile(rf"{_YEAR}{_MONTH}{_DAY}(([01]\d|2[0-3])([0-5]\d){{1,2}})?")
# Measurements can take these forms by chance. A number has lost its leading zero.
_SHORT_DATES = [
    (6, re.compile(_YEAR + _MONTH)),
    (6, re.compile(rf"\d\d{_MONTH}{_DAY}")),
    (8, re.compile(f"({_DAY}{_MONTH}|{_MONTH}{_DAY}){_YEAR}")),
]
_MONTH_NAME = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_WRITTEN_DATE = re.compile(
    r"\d{1,4}([-/. ])(\d\d?|[^\W\d]{3,9})\1\d{1,4}|\d\d?:\d\d|\d{4}[-/]\d\d$"
    rf"|\d\d?[/.]{_YEAR}$|{_YEAR}[- ]?[QWM]\d\d?$|Q\d[-/ ]{_YEAR}$|{_PACKED_DATE.pattern}(T|$)"
    rf"|(\w+,? )?{_MONTH_NAME}[-/ ]\d{{1,4}}(\b|st|nd|rd|th)|\d\d?[- ]?{_MONTH_NAME}(\d+|\b)"
)


def roles_among(table: InputTable) -> dict[int, Role]:
    """Returns the role of each column that is no measurement, by its index."""
    names, columns, found, suspects = table.names, table.columns, {}, {}
    for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
        words, seen = _words(name), cells[~gaps_in(cells)]
        if not len(seen):
            continue
        if name in table.index_names:
            found[index] = Role.INDEX
        elif role := (_role_of_numbers if is_numeric(cells) else _role_of_text)(words, seen):
            found[index] = role
        elif table.has_names and is_numeric(cells) and (role := _suspected_role(words, seen)):
            suspects[index] = role
    numeric = [i for i, cells in enumerate(columns) if is_numeric(cells) and i not in found]
    for index, role in suspects.items():
        # A row number that keeps step with the date is still a row number.
        others = (columns[i] for i in numeric if i != index and suspects.get(i) != Role.DATES)
        if not any(_is_predictive(columns[index], role, other) for other in others):
            found[index] = role
    for index in numeric:
        if index not in found and _is_calendar(_words(names[index]), columns[index]):
            found[index] = Role.CALENDAR
    return found


def names_an_id_or_date(name: object) -> bool:
    """Whether the name alone suggests an identifier or a date."""
    words = _words(name)
    return any(p.search(words) for p in (_ID, _REGISTERED, _WHEN)) or bool(_HOLDER.fullmatch(words))


def names_a_quantity(name: object) -> bool:
    return bool(_QUANTITY.search(_words(name)))


def _words(name: object) -> str:
    text = re.sub(r"[#№]|\b[Nn][°º]", " no ", str(name))
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)).lower()


def _role_of_text(words: str, seen: Cells) -> Role | None:
    texts = {str(cell) for cell in seen[:MOST_COMPARED]}
    if _nearly_all(_WRITTEN_DATE.match(text) for text in texts):
        return Role.DATES
    if isinstance(seen[0], bool | np.bool_):
        return None
    is_numbered = _nearly_all(re.search(r"\d", text) for text in texts)
    if _ID.search(words) or (is_numbered and names_an_id_or_date(words)):
        return Role.IDENTIFIER
    # Digits that were kept as text: for a leading zero, or since a float would round them.
    is_digits = all(re.fullmatch(r"[-+]?\d{5,}", text) for text in texts)
    return Role.IDENTIFIER if is_digits else None


def _role_of_numbers(words: str, seen: Floats) -> Role | None:
    middle = np.median(seen[:MOST_COMPARED])
    if (_WHEN.search(words) and middle >= 10_000) or (
        _CLOCK.search(words) and any(low <= middle <= high for low, high in UNIX_TIMES)
    ):
        return Role.DATES
    if not are_whole(seen):
        return None
    levels = np.unique(seen)
    if levels[-1] > 1e7 and _nearly_all(map(_PACKED_DATE.fullmatch, _digits(levels))):
        return Role.DATES
    if (
        _ID.search(words)
        or (_HOLDER.fullmatch(words) and len(levels) > 2)
        or (_REGISTERED.search(words) and middle >= 1_000)
        or (_INDEX.fullmatch(words) and len(levels) == len(seen))
    ):
        return Role.IDENTIFIER
    return Role.CODES if _CODES.search(words) else None


def _suspected_role(words: str, seen: Floats) -> Role | None:
    """Returns the role that a mere pattern suggests, which another column may refute."""
    if len(seen) < FEWEST_TO_JUDGE or _QUANTITY.search(words) or not are_whole(seen):
        return None
    levels, counts = np.unique(seen, return_counts=True)
    low, high = levels[[0, -1]]
    if low < 0:
        return None
    if len(levels) >= FEWEST_TO_JUDGE and high < 2**53:
        if _is_running(seen, levels, counts):
            return Role.RUNNING
        if SERIAL_DAYS[0] <= low and high <= SERIAL_DAYS[1] and (levels % 10).any():
            return Role.DATES
        for width, form in _SHORT_DATES if low > 10_000 else ():
            if all(form.fullmatch(text.zfill(width)) for text in _digits(levels)):
                return Role.DATES
    length = len(f"{high:.0f}")
    is_long = length in LONG_NUMBERS and len(f"{low:.0f}") == length and (levels % 100).any()
    is_named = _PERHAPS_ID.search(words) and len(levels) >= NEARLY_ALL * len(seen)
    return Role.IDENTIFIER if is_long or is_named else None


def _is_calendar(words: str, cells: Floats) -> bool:
    for name, (low, high) in CALENDAR.items():
        if re.fullmatch(name, words):
            seen = cells[~np.isnan(cells)]
            return are_whole(seen) and bool(((low <= seen) & (seen <= high)).all())
    return False


def _is_running(seen: Floats, levels: Floats, counts: np.ndarray) -> bool:
    """Whether a counter gave the values: in order, or with too few repeats for chance."""
    steps = np.diff(levels).astype(np.int64)
    # Each number has equally many rows, apart from some that gaps have taken.
    is_even = (counts == counts.max()).mean() > 0.5
    if is_even and (steps == 1).mean() >= NEARLY_ALL and (np.diff(seen) >= 0).all():
        return True
    # The birthday problem. Of all laws on these places, the uniform one repeats least.
    places = steps.sum() / np.gcd.reduce(steps) + 1
    expected, pairs = len(seen) * (len(seen) - 1) / 2 / places, counts @ (counts - 1) / 2
    return bool(expected >= TELLING_PAIRS + 10 * pairs)


def _is_predictive(cells: Floats, role: Role, other: Floats) -> bool:
    """Whether another column follows this one, as it would not follow an arbitrary label."""
    pairs = np.c_[cells[:MOST_COMPARED], other[:MOST_COMPARED]]
    pairs = pairs[~np.isnan(pairs).any(1)]
    if len(pairs) < FEWEST_TO_JUDGE or not np.ptp(pairs, axis=0).all():
        return False
    correlation, spreads = abs(np.corrcoef(pairs.T)[0, 1]), pairs.std(0)
    steps = np.diff(pairs[:, 0])
    if role == Role.IDENTIFIER and (steps < 0).any():
        # Four standard errors of Fisher's z.
        return bool(correlation > np.tanh(4 / np.sqrt(len(pairs) - 3)))
    # Tables are often sorted, or drift with time, so only a law counts. A twin count is no law.
    is_twin = are_whole(pairs[:, 1]) and abs(spreads[1] / spreads[0] - 1) < 0.01
    return bool(role == Role.RUNNING and correlation > 0.99 and not is_twin)


def _digits(levels: Floats) -> list[str]:
    return [f"{level:.0f}" for level in levels[:: -(-len(levels) // MOST_COMPARED)]]


def _nearly_all(matches: Iterable[object]) -> bool:
    return bool(np.mean([bool(match) for match in matches]) >= NEARLY_ALL)
