"""Dates and times as instants: integer microseconds since the Unix epoch, in UTC."""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND
YEAR_DAYS = 365.25
NEVER = 2**62
"""The sentinel instant for an event that has not occurred, such as the end of an open stay."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_DAY = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)
_MIN_YEAR, _MAX_YEAR = 1800, 2999


def parse_timestamp(value: object) -> date:
    """Parse ISO 8601 into a `date` or a timezone-aware `datetime`, which defaults to UTC."""
    return _parse_iso_text(value) if isinstance(value, str) else _validate_timestamp(value)


# The cache is sized for one journey, in which the results of a lab panel share a timestamp.
@lru_cache(maxsize=512)
def _parse_iso_text(value: str) -> date:
    text = value.strip().upper()
    try:
        timestamp = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
    except ValueError:
        timestamp = None
    return _validate_timestamp(timestamp)


def _validate_timestamp(value: object) -> date:
    if not isinstance(value, date):
        raise ValueError("Input should be a real date or time in ISO 8601: YYYY-MM-DD[THH:MM:SSZ]")
    if not _MIN_YEAR <= value.year <= _MAX_YEAR:
        raise ValueError(f"The year should be between {_MIN_YEAR} and {_MAX_YEAR}")
    if isinstance(value, datetime) and value.tzinfo is None:
        return value.replace(tzinfo=UTC)
    return value


def is_date_only(timestamp: date) -> bool:
    return not isinstance(timestamp, datetime)


def to_earliest_instant(timestamp: date) -> int:
    """Convert to an instant. A date-only value maps to the start of its day."""
    if isinstance(timestamp, datetime):
        return (timestamp - _EPOCH) // _MICROSECOND
    return (timestamp.toordinal() - _EPOCH_DAY) * DAY


def to_latest_instant(timestamp: date) -> int:
    """Convert to an instant. A date-only value maps to the last second of its day."""
    if isinstance(timestamp, datetime):
        return (timestamp - _EPOCH) // _MICROSECOND
    return get_end_of_day(to_earliest_instant(timestamp))


def get_end_of_day(instant: int) -> int:
    return instant - instant % DAY + DAY - SECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)


def get_mid_year(year: int) -> int:
    return to_earliest_instant(date(year, 7, 2))


@lru_cache(maxsize=16)
def format_instant(instant: int) -> str:
    return to_datetime(instant).isoformat().replace("+00:00", "Z")
