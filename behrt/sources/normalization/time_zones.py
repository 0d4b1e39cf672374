"""Times with no zone, in a record whose other times have one."""

import re
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta

_NAIVE_TIME = re.compile(r":\d\d(?:\.\d+)?(?<![+-]\d\d:\d\d)\n")
_NONZERO_OFFSET = re.compile(r":\d\d(?:\.\d+)?[+-](?!00:?(?:00)?\n)")
_MAX_DAYLIGHT_SAVING_SHIFT = timedelta(hours=1)


def infer_offsets(texts: Collection[str]) -> dict[str, str]:
    """Map each naive time in `texts` to the same time with the offset of the nearest aware time.

    Read as UTC, a naive lab time would be hours away from an aware admission time.
    """
    lines = "\n".join(texts) + "\n"
    if not (_NAIVE_TIME.search(lines) and _NONZERO_OFFSET.search(lines)):
        return {}
    times = {}
    for text in texts:
        # An invalid time is left for validation to reject.
        with suppress(ValueError):
            if ":" in text:
                times[text] = datetime.fromisoformat(text)
    aware_times = [time for time in times.values() if time.tzinfo]
    # Beside a larger offset, UTC is a converted time and not the local standard time.
    if any(
        abs(time.utcoffset() or timedelta()) > _MAX_DAYLIGHT_SAVING_SHIFT for time in aware_times
    ):
        aware_times = [time for time in aware_times if time.utcoffset()]
    if not aware_times:
        return {}
    aware_times.sort(key=lambda time: (_remove_zone(time), time))
    return {
        text: time.replace(tzinfo=_find_nearest_time(aware_times, time).tzinfo).isoformat()
        for text, time in times.items()
        if not time.tzinfo
    }


def _find_nearest_time(aware_times: list[datetime], naive_time: datetime) -> datetime:
    index = bisect_left(aware_times, naive_time, key=_remove_zone)
    neighbors = aware_times[max(index - 1, 0) : index + 1]
    return min(neighbors, key=lambda time: abs(_remove_zone(time) - naive_time))


def _remove_zone(time: datetime) -> datetime:
    return time.replace(tzinfo=None)
