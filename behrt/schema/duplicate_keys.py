"""The rejection of a JSON object that repeats a key, whose earlier value a decoder would drop."""

import json
from typing import Any

import msgspec
import numpy as np

from behrt.errors import FieldError, format_path

_ENCODER = msgspec.json.Encoder()
_QUOTE = ord('"')


def check_unique_keys(body: bytes, document: Any) -> None:
    """Raise FieldError if `body`, which decoded to `document`, repeats a key in an object.

    A dropped key takes its quotes with it, so equal counts of quotes in `body` and in `document`
    encoded again rule one out, at a small fraction of the cost of a second parse.
    """
    try:
        encoded = _ENCODER.encode(document)
    except RecursionError:
        raise FieldError.for_field("", "The JSON is nested too deeply") from None
    missing_quotes = _count_quotes(body) - _count_quotes(encoded)
    # An entry omits its null fields when it is encoded.
    if missing_quotes and missing_quotes != 2 * (body.count(b"null") - encoded.count(b"null")):
        json.loads(body, object_pairs_hook=_check_pairs)


def _count_quotes(content: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == _QUOTE))


def _check_pairs(pairs: list[tuple[str, Any]]) -> None:
    seen_keys = set()
    for key, _ in pairs:
        if key in seen_keys:
            message = "This key appears twice in one JSON object; merge its values"
            raise FieldError.for_field(format_path([key]), message)
        seen_keys.add(key)
