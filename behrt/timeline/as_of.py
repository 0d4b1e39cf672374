"""The choice of the time that a journey is scored at, shared by every interface."""

from collections.abc import Callable
from datetime import UTC, date, datetime

from behrt import timestamps
from behrt.errors import FieldError
from behrt.schema.journey import AsOf, Journey
from behrt.timeline.live import make_live_journey
from behrt.timeline.timeline import PatientRecord


def select_as_of(
    journey: Journey,
    build_record: Callable[[Journey], PatientRecord],
    override: AsOf | None = None,
    open_stay_default: date | None = None,
) -> tuple[PatientRecord, int]:
    """Return the record and `override`, else the journey's `as_of`, else its latest time.

    The latest time says nothing about how long an open stay has lasted, so a record with an open
    stay is a live record as of `open_stay_default`, and is an error if that is None.
    """
    as_of = override or journey.as_of
    if as_of is None:
        record = build_record(journey)
        if not record.full_timeline.open_stay:
            return record, record.last_time
        if open_stay_default is None:
            raise FieldError.for_field(
                "as_of", 'Required while a stay is open (one that has no end); "now" is allowed'
            )
        instant = timestamps.to_latest_instant(open_stay_default)
        return build_record(make_live_journey(journey, timestamps.to_datetime(instant))), instant
    if isinstance(as_of, str):
        as_of = datetime.now(UTC)
        journey = make_live_journey(journey, as_of)
    elif override:
        journey = journey.model_copy(update={"as_of": override})
    return build_record(journey), timestamps.to_latest_instant(as_of)
