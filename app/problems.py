"""Conversion of exceptions to RFC 9457 problem details."""

import traceback
from http import HTTPStatus
from typing import NotRequired, TypedDict

from behrt.errors import (
    ErrorDetail,
    FieldError,
    IncompleteRecordError,
    InputError,
    LimitError,
    WorkerError,
)

PROBLEM_MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR_TYPE = {LimitError: 413, IncompleteRecordError: 412, WorkerError: 503}


class Problem(TypedDict):
    """An error response. It names the cause and never contains values from the request."""

    type: str
    title: str
    status: int
    detail: str
    errors: NotRequired[list[ErrorDetail]]


def make_problem(status: int, detail: str) -> Problem:
    return Problem(
        type="about:blank", title=HTTPStatus(status).phrase, status=status, detail=detail
    )


def convert_error_to_problem(error: InputError) -> Problem:
    problem = make_problem(_STATUS_BY_ERROR_TYPE.get(type(error), 422), str(error))
    if isinstance(error, FieldError):
        problem["errors"] = error.details
    return problem


def check_content_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise LimitError(f"The content exceeds the limit of {max_bytes:,} bytes")


def format_traceback(error: BaseException) -> str:
    """Format the exception's type and stack, but not its message, which may quote a journey."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
