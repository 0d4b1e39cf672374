"""Conversion of dates and times, as databases and locales write them, to ISO 8601."""

import re
import zoneinfo
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime

import polars as pl

from behrt.sources.layout import DateOrder

_ISO_DATE = r"^\d{4}(-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?)?$"
_COMPACT_TIME = r"^(\d{8})T?(\d\d)(\d\d)(\d\d)?"
_DATE_AND_TIME = (
    r"^(?<date>.*?)(?:[ T,:-]+(?<hour>\d{1,2})[:.](?<minute>\d\d)"
    r"(?:[:.](?<second>\d\d)?(?:[.,:](?<fraction>\d+))?)?"
    r"\s*(?:(?<meridiem>[AaPp])\.?[Mm](?:\.|\b))?\s*(?<zone>.*))?$"
)
MIDNIGHT = r"[T ]00:00(:00(\.0+)?)?(Z|[+-]\d\d(:?\d\d)?)?$"
_NO_DATE = re.compile(r"[-0/. ]+|[+-]?infinity", re.IGNORECASE)
_PLACEHOLDER_YEARS = ("0001", "1753", "1899", "1900", "2099", "2999", "4712", "9999")
_AMBIGUOUS_ORDER = re.compile(r"(\d{1,2})[/-](\d{1,2})[/-](\d{4})")
_SHORT_YEAR = re.compile(r"\d{1,2}[./ -]\w{1,3}[./ -]\d\d")
_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d{1,2}):?(\d\d)?(?: ?[\[(].*| [A-Z]{3,5})?")
_ZONE_NAME = re.compile(r"[A-Z]{2,5}|[A-Z]+(/[A-Z_+\d-]+)+")
_ZONES_BY_ABBREVIATION = {
    abbreviation: zone
    for zone, abbreviations in {
        "Z": "Z UTC GMT WET",
        "-10:00": "HST",
        "-09:00": "AKST",
        "-08:00": "PST AKDT",
        "-07:00": "MST PDT",
        "-06:00": "MDT",
        "-05:00": "EST CDT",
        "-04:00": "EDT",
        "-03:00": "ADT",
        "+01:00": "CET MEZ WEST",
        "+02:00": "CEST MESZ EET SAST",
        "+03:00": "EEST MSK",
        "+08:00": "AWST HKT SGT",
        "+09:00": "JST KST",
        "+09:30": "ACST",
        "+10:00": "AEST",
        "+10:30": "ACDT",
        "+11:00": "AEDT",
        "+12:00": "NZST",
        "+13:00": "NZDT",
        "America/New_York": "ET",
        "America/Chicago": "CT",
        "America/Los_Angeles": "PT",
    }.items()
    for abbreviation in abbreviations.split()
}
_PAIRED_ABBREVIATIONS = {
    "CST": ("CDT", "-06:00"),
    "AST": ("ADT", "-04:00"),
    "BST": ("GMT", "+01:00"),
}
"""Abbreviations of several zones, with the other season's abbreviation that identifies one."""


class AmbiguousDateError(Exception):
    def __init__(self, part: str, text: str, message: str) -> None:
        """`part` is the field of `split_timestamp` that has the value `text`."""
        self.part, self.text, self.message = part, text, message


def needs_conversion(times: pl.Expr) -> pl.Expr:
    return ~times.str.contains(_ISO_DATE) | times.str.starts_with("0000")


def has_time_of_day(times: pl.Expr) -> pl.Expr:
    """Return whether each ISO 8601 value is after midnight, and is not a placeholder."""
    is_timed = times.str.contains(":", literal=True) & ~times.str.contains(MIDNIGHT)
    return is_timed & ~times.str.contains(f"^(?:{'|'.join(_PLACEHOLDER_YEARS)})")


def split_timestamp(times: pl.Expr) -> pl.Expr:
    """Return a struct of text fields, including `date` and `zone`."""
    return times.str.replace(_COMPACT_TIME, "$1 $2:$3:$4").str.extract_groups(_DATE_AND_TIME)


def join_timestamp(
    parts: pl.Expr, iso_dates: Mapping[str, str], zones: Mapping[str, str]
) -> pl.Expr:
    """Format `split_timestamp`'s `parts` as ISO 8601, or null if a date or zone is not mapped."""
    get_part = parts.struct.field
    hour, meridiem = get_part("hour").cast(pl.Int32, strict=False), get_part("meridiem")
    afternoon_hours = meridiem.str.to_uppercase().eq("P").cast(pl.Int32) * 12
    hour = pl.coalesce(hour % 12 + afternoon_hours, hour).cast(pl.String).str.zfill(2)
    date = get_part("date").replace_strict(iso_dates, default=None, return_dtype=pl.String)
    local_time = date + "T" + hour + ":" + get_part("minute")
    seconds = (":" + get_part("second") + ("." + get_part("fraction")).fill_null("")).fill_null("")
    zone = get_part("zone").replace_strict({"": "", **zones}, default=None)
    offset = zone
    for name in {*zones.values()}:
        if "/" in name:
            offset = pl.when(zone == name).then(_get_offset(local_time, name)).otherwise(offset)
    return pl.when(hour.is_null()).then(date).otherwise(local_time + seconds + offset)


def _get_offset(local_times: pl.Expr, zone: str) -> pl.Expr:
    """A repeated hour is its later occurrence, so that no event is available too early."""
    times = local_times.str.to_datetime("%Y-%m-%dT%H:%M", strict=False)
    return pl.coalesce(
        candidate.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null").dt.to_string(
            "%:z"
        )
        # A time in the skipped hour takes the offset of the hour before.
        for candidate in (times, times - pl.duration(hours=1))
    )


def resolve_zones(texts: Collection[str], site_zones: Mapping[str, str]) -> dict[str, str]:
    """Map each time zone in `texts` to an ISO 8601 offset or an IANA name."""
    names = {text: text.strip("[]()").upper() for text in texts if text}
    if not names:
        return {}
    known_zones = {name.upper(): name for name in zoneinfo.available_timezones() if "/" in name}
    known_zones |= _ZONES_BY_ABBREVIATION
    for name, (paired_name, offset) in _PAIRED_ABBREVIATIONS.items():
        if paired_name in names.values():
            known_zones[name] = offset
    overrides = {name.upper(): zone.upper() for name, zone in site_zones.items()}
    zones = {}
    for text, name in names.items():
        zone = overrides.get(name, name)
        if match := _OFFSET.fullmatch(zone):
            zones[text] = f"{match[1]}{match[2]:0>2}:{match[3] or '00'}"
        elif zone in known_zones:
            zones[text] = known_zones[zone]
        elif _ZONE_NAME.fullmatch(name):
            raise AmbiguousDateError(
                "zone",
                text,
                f"the time zone {name} is ambiguous or unknown; give its offset or IANA name "
                "under [time_zones] in layout.toml",
            )
    return zones


def find_null_dates(texts: Collection[str]) -> list[str]:
    """Return the texts that databases write for no date, such as 0000-00-00."""
    return [*filter(_NO_DATE.fullmatch, texts)]


def convert_dates_to_iso(texts: Collection[str], order: DateOrder | None) -> dict[str, str]:
    """Map each parsable date to ISO 8601. If `order` is None, infer it from `texts`."""
    numeric_dates = {text: match for text in texts if (match := _AMBIGUOUS_ORDER.fullmatch(text))}
    is_day_first = (order or _infer_date_order(numeric_dates)) == "day-first"
    numeric_formats = ("%d %m %Y", "%m %d %Y") if is_day_first else ("%m %d %Y", "%d %m %Y")
    iso_by_text = {}
    for text in texts:
        if _SHORT_YEAR.fullmatch(text) and not _NO_DATE.fullmatch(text):
            raise AmbiguousDateError("date", text, "the year has two digits; write all four")
        if text in numeric_dates:
            # A placeholder is often a literal in the query, in an order of its own.
            date_formats = numeric_formats[: 2 if text.endswith(_PLACEHOLDER_YEARS) else 1]
        else:
            # Dot-separated dates are always day-first.
            date_formats = (*_DATE_FORMATS, "%d %m %Y") if "." in text else _DATE_FORMATS
        fields = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", re.sub(r"[-/., ]+", " ", text))
        for date_format in date_formats:
            with suppress(ValueError):
                iso_by_text[text] = datetime.strptime(fields, date_format).date().isoformat()
                break
    return iso_by_text


def _infer_date_order(dates: Mapping[str, re.Match[str]]) -> DateOrder:
    matches = [match for match in dates.values() if match[3] not in _PLACEHOLDER_YEARS]
    day_first = [match[0] for match in matches if int(match[1]) > 12]
    month_first = [match[0] for match in matches if int(match[2]) > 12]
    if day_first and month_first:
        minority = min(day_first, month_first, key=len)
        raise AmbiguousDateError(
            "date", minority[0], "some dates have the day first and some the month"
        )
    ambiguous = [match[0] for match in matches if int(match[1]) != int(match[2])]
    if ambiguous and not (day_first or month_first):
        raise AmbiguousDateError(
            "date",
            ambiguous[0],
            "day or month could be first; write YYYY-MM-DD, or set date_order in layout.toml",
        )
    return "day-first" if day_first else "month-first"
