"""Parsing of JSON into a `Journey`, with size limits that are checked before validation."""

import codecs
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import orjson
from pydantic import BaseModel, Field, ValidationError

from behrt.errors import FieldError, LimitError
from behrt.schema.duplicate_keys import check_unique_keys
from behrt.schema.entries import RawEntries, format_length_error
from behrt.schema.journey import Journey

_MAX_OBJECT_FIELDS = 32
_ARRAY_FIELDS = ("visits", "labels", "set_aside", "observation_gaps")
_is_object = dict.__instancecheck__
_JsonScalar = str | int | float | bool | None
_JOURNEY_DECODER = msgspec.json.Decoder(
    dict[str, _JsonScalar | dict[str, _JsonScalar] | list[dict[str, _JsonScalar | RawEntries]]]
)
"""Decodes entries directly from bytes, and leaves the other fields for pydantic to validate."""
_ARRAY_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


class InputLimits(BaseModel):
    max_entries: int = Field(100_000, gt=0, description="visits, entries and labels in a journey")
    max_string_length: int = Field(256, gt=0, description="characters in a code, unit or id")


def load_json(body: bytes) -> Any:
    _check_density(body)
    try:
        document = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise FieldError.for_field(
            "", f"Not valid JSON at character {error.pos}: {error.msg}"
        ) from None
    check_unique_keys(body, document)
    return document


def decode_journey(body: bytes) -> Any:
    """Decode `body` for `validate_journey`, which reports any mismatch with the schema."""
    _check_density(body)
    try:
        document = _JOURNEY_DECODER.decode(body)
    except (ValueError, RecursionError):
        return load_json(body)
    check_unique_keys(body, document)
    return document


def split_batch(body: bytes, max_journeys: int) -> list[bytes]:
    """Split a JSON array into the undecoded bytes of its items, at most `max_journeys` of them."""
    _check_density(body)
    # Each decoded item takes about 100 bytes of memory, regardless of its length.
    is_too_dense = len(body) > 2**20 and _count_bytes(body, b",") > len(body) // 4
    try:
        items = [] if is_too_dense else _ARRAY_DECODER.decode(body.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        load_json(body)
        raise FieldError.for_field("", "A batch should be a JSON array of journeys") from None
    if is_too_dense or len(items) > max_journeys:
        raise LimitError(f"A batch may contain at most {max_journeys:,} journeys")
    return [*map(bytes, items)]


def validate_journey(document: Any, limits: InputLimits | None = None) -> Journey:
    if limits:
        _check_limits(document, limits)
    try:
        return Journey.model_validate(document, context=limits and limits.max_string_length)
    except ValidationError as error:
        raise FieldError.from_validation_error(error) from None


def _check_density(body: bytes) -> None:
    # A journey has at least 10 bytes per array or object; "[[],[],..." decodes to 25x its size.
    if len(body) > 2**18 and _count_bytes(body, b"[{") > len(body) // 8:
        raise FieldError.for_field("", "The JSON is nested too deeply or densely to be a journey")


def _count_bytes(body: bytes, characters: bytes) -> int:
    """Count occurrences of any of `characters` with NumPy, which is faster than `bytes.count`."""
    chunks = np.array_split(np.frombuffer(body, np.uint8), len(body) // 2**18 + 1)
    return sum(
        int(np.count_nonzero(chunk == character)) for chunk in chunks for character in characters
    )


def _check_limits(document: Any, limits: InputLimits) -> None:
    """Check entry counts and string lengths. Validation checks types and the entries' strings."""
    if not isinstance(document, dict):
        return
    arrays = {name: _get_array(document, name) for name in _ARRAY_FIELDS}
    entry_count = sum(map(len, arrays.values()))
    if entry_count <= limits.max_entries:
        entry_holders = filter(_is_object, chain(arrays["visits"], arrays["set_aside"]))
        fields = chain.from_iterable(map(dict.values, entry_holders))
        entry_count += sum(map(len, filter(list.__instancecheck__, fields)))
    if entry_count > limits.max_entries:
        raise LimitError(
            f"A journey may contain at most {limits.max_entries:,} visits and entries in total"
        )

    max_length = limits.max_string_length
    top_level_nodes = [document, document.get("observed_until")]
    if _has_oversized_node([*top_level_nodes, *chain.from_iterable(arrays.values())], max_length):
        indexed_nodes = (
            (f"{name}[{index}]", node)
            for name, nodes in arrays.items()
            for index, node in enumerate(nodes)
        )
        nodes_with_paths = chain(
            zip(("", "observed_until"), top_level_nodes, strict=True), indexed_nodes
        )
        path = next(
            path for path, node in nodes_with_paths if _has_oversized_node([node], max_length)
        )
        raise FieldError.for_field(
            path,
            f"{format_length_error(max_length)}, and an object at most {_MAX_OBJECT_FIELDS} fields",
        )


def _get_array(node: Any, name: str) -> list[Any]:
    value = node.get(name) if isinstance(node, dict) else None
    return value if isinstance(value, list) else []


def _has_oversized_node(nodes: list[Any], max_length: int) -> bool:
    objects = [*filter(_is_object, nodes)]
    values = chain(nodes, chain.from_iterable(map(dict.values, objects)))
    return (
        max(map(len, objects), default=0) > _MAX_OBJECT_FIELDS
        or max(map(len, filter(str.__instancecheck__, values)), default=0) > max_length
    )
