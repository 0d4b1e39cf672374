"""A visit's entries, validated by msgspec because a journey can contain thousands of them."""

from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta
from pydantic import PlainSerializer, PlainValidator, ValidationError, WithJsonSchema
from pydantic_core import PydanticCustomError
from pydantic_core.core_schema import SerializationInfo, ValidationInfo

from behrt import timestamps

if TYPE_CHECKING:
    _Time = date | None
else:
    _Time = Any  # Holds the raw input until `_validate_entries` parses it.

TIMESTAMP_FORMATS = [{"format": "date-time"}, {"format": "date"}]
TIMESTAMP_SCHEMA = {"type": "string", "anyOf": TIMESTAMP_FORMATS}
_EXPECTED_ITEM = "a string or an object"
_EXPECTED_VALUES = {
    "code": "a string that is not blank",
    "system": "a string",
    "unit": "a string",
    "value": "a number between -1e15 and 1e15",
    "comparator": "<, <=, > or >=",
    "primary": "true or false",
    "historical": "true or false",
}


class Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One coded clinical event. A plain string is shorthand for an entry with only a `code`."""

    code: Annotated[
        str, Meta(min_length=1, description="Always a string. The dot in an ICD code is optional.")
    ]
    system: Annotated[
        str | None,
        Meta(
            description="`icd10cm`, `icd10who`, `icd9cm`, `icd10pcs`, `icd9pcs`, `snomed`, "
            "`loinc`, `rxnorm`, `cpt`, the FHIR URI of one of these, or a site-specific name. If "
            "it is omitted for a diagnosis, the ICD revision is inferred from `code`."
        ),
    ] = None
    value: Annotated[
        Annotated[float, Meta(ge=-1e15, le=1e15)] | None,
        Meta(description="Converted from `unit` to the unit that the model was trained on."),
    ] = None
    unit: str | None = None
    time: Annotated[
        _Time,
        Meta(
            description="When the entry became available. Defaults to the visit's `end`, or to "
            "its `start` if it has no `end`.",
            extra_json_schema={"anyOf": [TIMESTAMP_SCHEMA, {"type": "null"}]},
        ),
    ] = None
    primary: Annotated[bool | None, Meta(description="Marks the visit's primary diagnosis.")] = None
    comparator: Annotated[
        Literal["<", "<=", ">", ">="] | None,
        Meta(description="Marks `value` as a bound. The bound is used as the value."),
    ] = None
    historical: Annotated[
        bool | None,
        Meta(description="Marks a past condition, which starts no clock such as first_diagnosis."),
    ] = None


RawEntries = list[str | Entry]


class _EntryList(msgspec.Struct, array_like=True):
    """A wrapper for speed: msgspec caches the type analysis of a struct, but not of a list."""

    entries: RawEntries


def format_length_error(max_length: int) -> str:
    return f"Text should have at most {max_length} characters"


def _validate_entries(items: object, info: ValidationInfo) -> list[Entry]:
    """Convert and normalize `items`. `info.context` is the maximum string length, or None."""
    if items is None or items == []:
        return []
    if not isinstance(items, list):
        raise ValueError("Input should be an array")
    try:
        entries: list[Any] = msgspec.convert((items,), _EntryList).entries
    except msgspec.ValidationError:
        raise _diagnose_invalid_items(items) from None
    max_length: int = info.context or 2**62
    previous_time, parsed_time = None, None
    for index, entry in enumerate(entries):
        if entry.__class__ is str:
            entry = entries[index] = Entry(entry)
        code, system, unit = entry.code, entry.system, entry.unit
        if len(code) > max_length or (system and len(system) > max_length):
            raise _make_error(format_length_error(max_length), index)
        entry.code = code = code.strip()
        if not code:
            raise _make_error(f"Input should be {_EXPECTED_VALUES['code']}", index, "code")
        if system:
            entry.system = system.strip()
        if unit:
            if len(unit) > max_length:
                raise _make_error(format_length_error(max_length), index)
            entry.unit = unit.strip()
        if (time := entry.time) is not None:
            if time != previous_time or time.__class__ is not str:
                if isinstance(time, str) and len(time) > max_length:
                    raise _make_error(format_length_error(max_length), index)
                try:
                    previous_time, parsed_time = time, timestamps.parse_timestamp(time)
                except ValueError as error:
                    raise _make_error(str(error), index, "time") from None
            entry.time = parsed_time
    return entries


def _diagnose_invalid_items(items: list[Any]) -> ValidationError:
    """Return the error for the first invalid item. msgspec's exception has no location field."""
    index = _find_first_invalid_index(items)
    item = items[index]
    if not isinstance(item, Mapping):
        return _make_error(f"Input should be {_EXPECTED_ITEM}", index)
    for name, value in item.items():
        if not isinstance(name, str):
            return _make_error(f"Each item should be {_EXPECTED_ITEM}")
        if name not in Entry.__struct_fields__:
            return _make_error("Unknown field", index, name)
        if not _is_convertible([{"code": "placeholder", name: value}]):
            return _make_error(f"Input should be {_EXPECTED_VALUES[name]}", index, name)
    return _make_error("Field required", index, "code")


def _find_first_invalid_index(items: list[Any]) -> int:
    """Bisect, so that a long list takes a few msgspec calls and not one per item."""
    start, stop = 0, len(items)
    while stop - start > 1:
        middle = (start + stop) // 2
        if _is_convertible(items[start:middle]):
            start = middle
        else:
            stop = middle
    return start


def _is_convertible(items: list[Any]) -> bool:
    try:
        msgspec.convert((items,), _EntryList)
    except msgspec.ValidationError:
        return False
    return True


def _make_error(message: str, *location: int | str) -> ValidationError:
    error_type = PydanticCustomError("entry", "{message}", {"message": message})
    return ValidationError.from_exception_data(
        "", [{"type": error_type, "loc": location, "input": None}]
    )


def _serialize_entries(entries: list[Entry], info: SerializationInfo) -> list[dict[str, Any]]:
    rows = [*map(msgspec.structs.asdict, entries)]
    if info.mode_is_json():
        rows = [row | {"time": row["time"] and row["time"].isoformat()} for row in rows]
    if info.exclude_defaults or info.exclude_none:
        rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    return rows


_ENTRIES_SCHEMA = {
    "type": ["array", "null"],
    "items": {
        "anyOf": [{"type": "string", "minLength": 1}, msgspec.json.schema(Entry)["$defs"]["Entry"]]
    },
}
Entries = Annotated[
    list[Entry],
    PlainValidator(_validate_entries),
    PlainSerializer(_serialize_entries, Any),
    WithJsonSchema(_ENTRIES_SCHEMA),
]
