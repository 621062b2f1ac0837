"""What one cell of a table looks like: a number, a date, a missing value or text."""

import re
import unicodedata
from enum import Enum


class Native(str):
    """The text of a cell that the file stored as a number, so it has no local spelling."""

    __slots__ = ()


class Kind(Enum):
    """The look of a cell."""

    MISSING, NUMBER, DATE, TIME, TEXT = range(5)


VALUES = (Kind.NUMBER, Kind.DATE, Kind.TIME)

# English, then the German, French, Spanish, Italian, Dutch and Portuguese spellings.
_MONTH_NAMES = (
    "jan january januar jänner janv janvier ene enero gen gennaio januari janeiro",
    "feb february februar fév févr février febrero febbraio februari fev fevereiro",
    "mar march mär märz mrz mars marzo mrt maart março",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio mei maio",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
)
MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
# Among months, a season such as DJF stands for its middle month, and M01 for January.
_SEASONS = "djf jfm fma mam amj mjj jja jas aso son ond ndj"
MONTH_NUMBERS = MONTHS | {season: month for month, season in enumerate(_SEASONS.split(), 1)}
MONTH_NUMBERS |= {f"m{month:02}": month for month in range(1, 13)}

_MISSING = re.compile(
    r"[-.*?:–—_]*|n/?a|n\.a\.?|<na>|-?nan|nat|null|none|nil|missing|\\n"
    r"|#(n/a|div/0!|value!|ref!|name\?|num!|null!)|: @?[a-z]{1,3}|\[[cxz]\]",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(r"(?<=[\d)])([*#†]+| ?[(\[][bepruEPR][)\]])$")
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹₩₽₺₪฿]|[A-Z]{3}[ ]"
_NUMBER = re.compile(
    rf"""
    (?P<open>\()? (?P<sign>[-+])? [ ]?
    (?P<prefix>{_CURRENCY})? [ ]? (?P<inner>[-(])?                  # as in $-5 and $(5)
    (?P<digits> [.,]\d+ | \d+ (?:[ '’]\d{{3}})* (?:[.,]\d+)* \.? )  # with any marks
    (?P<exponent>[eEdD][-+]?\d+)?
    (?P<minus>-)? [ ]?                                              # as in 2.5-
    (?P<unit> (?:[^\W\d_]|[%‰°$€£¥₹₩₽₺₪฿]) [^\s\d()]{{0,7}} [23]? )?
    (?P<close>\))?
    """,
    re.VERBOSE,
)
# The digits that are valid under each decimal mark. Indian grouping, 1,23,456, is among them.
DIGITS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}
TIME = re.compile(
    r"""
    # 18.00.00 is a time, but 10.03.04 on its own could be either and is taken for a date.
    (?: ^(?! (?!00)\d\d? \. (?:0[1-9]|1[0-2]) \. ) | (?<=\d)[T_] | ,?[ ] )
    (?P<hour>\d{1,2})
    (?: (?: : | \.(?=\d\d\.\d\d$) ) (?P<minute>\d\d) (?: [:.] (?P<second>\d\d(?:[.,]\d+)?) )?
      | (?= [ ]?[AP]\.?M\b )                                # 6 PM needs no minutes
    )
    [ ]? (?: (?P<half>[AP]) \.?M\b\.? )?
    [ ]? (?: (?P<utc>Z|UTC|GMT) | [A-Z]{2,4}T\b )?          # other zones' names are passed over
    [ ]? (?: (?P<sign>[-+]) (?P<hours>\d\d?) :? (?P<minutes>\d\d)? (?!\d) )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DATE = re.compile(
    r"""
      \d{1,4} ([-/.]) [ ]? \d{1,2} \1 [ ]? \d{1,4} \.?      # 31/01/2024
    | \d\d?[ ]\d\d?[ ]\d{4} | \d{4}[ ]\d\d[ ]\d\d           # 31 01 2024
    | \d{4}[-/]\d{1,2} | \d{1,2}[-/]\d{4}                   # 2024-01
    | \d{8} T \d{4,6} Z?                                    # 20240131T1830
    | \d{4} [-/ :]? [QMWSH] \d{1,2}                         # 2024-Q1
    | (Q[1-4]|[1-4]Q) [-/ ]? \d{4}                          # 1Q2024
    | \d{4}[年년] [ ]? \d{1,2}[月월] ([ ]? \d{1,2}[日일])?
    """,
    re.IGNORECASE | re.VERBOSE,
)
WORD = re.compile(r"[^\W\d_]+")
_DATE_FILLERS = re.compile(r"st|nd|rd|th|of|de|(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_TIME_NAMES = {
    "year": "year years yr yyyy yy jahr année annee año ano anno jaar calendaryear",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mon mo mm monat mois mes mese maand",
    "week": "week wk woche kw semaine semana",
    "day": "day dy dd tag jour día dia giorno dag",
    "doy": "doy dayofyear yday",
    "hour": "hour hr hh stunde heure hora",
    "minute": "minute",
    "second": "second",
    "date": "dates fecha ds period timeperiod yyyymm yyyymmdd yearmonth",
    "time": "time t ts zeit uhrzeit temps tiempo epoch unixtime step",
    "season": "season seas semester half term shift weekday dow dayofweek dayname",
    "index": "index idx id row record no unnamed0 #",
}
_ROLES = {name: role for role, names in _TIME_NAMES.items() for name in names.split()}


def tidy(cell: str) -> str:
    """Spell full-width digits, minus signs and spaces plainly, without a last * or (p)."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-").strip()
    return _FOOTNOTE.sub("", cell)


def name_key(name: str) -> str:
    """Return what two spellings of a name share, whatever their case and spacing."""
    return " ".join(tidy(name).casefold().split())


def time_role(name: str) -> str | None:
    """Return the part of a time that a column's name announces, such as "year" or "date"."""
    # In capitals, these are temperatures far more often than times.
    if name in ("T", "TS"):
        return None
    words = re.findall(r"[^\W_]+|^#$", re.sub(r"\(.*\)|\[.*\]", "", name_key(name)))
    dated = {"date", "datetime", "timestamp", "datum"} & {*words, "".join(words)}
    return "date" if dated else _ROLES.get("".join(words))


def is_missing(cell: str) -> bool:
    """Tell whether a cell is empty or holds a common sign for "no value"."""
    return _MISSING.fullmatch(cell) is not None


def kind_of(cell: str) -> Kind:
    """Classify a cell by its look alone."""
    cell = tidy(cell)
    if is_missing(cell):
        return Kind.MISSING
    if len(cell) > 60:
        return Kind.TEXT
    day = TIME.sub(" ", cell, count=1).strip()
    if not day:
        return Kind.TIME
    if _DATE.fullmatch(day) or _names_a_date(day) or (day != cell and day.isdecimal()):
        return Kind.DATE
    infinite = cell.lstrip("+-").lower() in ("inf", "infinity")
    return Kind.NUMBER if infinite or split_number(cell) else Kind.TEXT


def is_value(cell: str) -> bool:
    """Tell whether a cell looks like a number, a date or a time."""
    return kind_of(cell) in VALUES


def split_number(cell: str) -> tuple[str, str, str] | None:
    """Split a number into its digits and marks, a template such as ``-{}e3``, and its unit."""
    match = _NUMBER.fullmatch(tidy(cell))
    if match is None or not possible_marks(digits := re.sub("[ '’]", "", match["digits"])):
        return None
    opened = [match["open"], match["inner"]].count("(")
    minuses = opened + [match["sign"], match["inner"], match["minus"]].count("-")
    if minuses > 1 or opened != len(match["close"] or ""):
        return None
    template = "-" * minuses + "{}" + (match["exponent"] or "").lower().replace("d", "e")
    return digits, template, ((match["prefix"] or "") + (match["unit"] or "")).strip()


def possible_marks(digits: str) -> list[str]:
    """Return the decimal marks under which ``digits`` spell a number."""
    return [mark for mark, valid in DIGITS.items() if valid.fullmatch(digits)]


def _names_a_date(text: str) -> bool:
    words = [word for word in WORD.findall(text.lower()) if not _DATE_FILLERS.fullmatch(word)]
    return len(words) == 1 and words[0] in MONTHS and 1 <= len(re.findall(r"\d+", text)) <= 2
