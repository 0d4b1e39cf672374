"""Errors that a user can correct. Messages give the location and cause, never patient data."""

import re
from collections.abc import Iterable, Sequence
from typing import Self, TypedDict

from pydantic import ValidationError

MAX_FIELD_ERRORS = 20
_FIELD_NAME_PATTERN = re.compile(r"[A-Za-z_ -]{1,32}[0-9]{0,2}")
_MESSAGE_OVERRIDES = {
    "extra_forbidden": "Unknown field",
    "model_type": "Input should be an object",
    "tuple_type": "Input should be an array",
    "list_type": "Input should be an array",
}


class InputError(Exception):
    """Invalid input to a command or the API."""


class ErrorDetail(TypedDict):
    path: str
    message: str


class FieldError(InputError):
    """Invalid input, with the path and the message of each invalid field."""

    def __init__(self, details: Sequence[ErrorDetail]) -> None:
        super().__init__(details)
        self.details = list(details[:MAX_FIELD_ERRORS])

    def __str__(self) -> str:
        return "; ".join(
            f"{detail['path']}: {detail['message']}" if detail["path"] else detail["message"]
            for detail in self.details
        )

    @classmethod
    def for_field(cls, path: str, message: str) -> Self:
        return cls([ErrorDetail(path=path, message=message)])

    @classmethod
    def from_validation_error(cls, error: ValidationError) -> Self:
        failures = error.errors(include_url=False, include_input=False, include_context=False)
        return cls(
            [
                ErrorDetail(
                    path=format_path(failure["loc"]),
                    message=_MESSAGE_OVERRIDES.get(
                        failure["type"], failure["msg"].removeprefix("Value error, ")
                    ),
                )
                for failure in failures[:MAX_FIELD_ERRORS]
            ]
        )


class LimitError(InputError):
    """Input that exceeds a size limit."""


class IncompleteRecordError(InputError):
    """Valid input that is only part of the patient record that scoring requires."""


class WorkerError(InputError):
    """A worker process exited, timed out or failed to start."""


def format_path(location: Iterable[str | int]) -> str:
    # An unknown key can contain patient data, so it is masked unless it resembles a field name.
    segments = (
        f"[{key}]"
        if isinstance(key, int)
        else f".{key if _FIELD_NAME_PATTERN.fullmatch(key) else '*'}"
        for key in location
    )
    return "".join(segments).removeprefix(".")
