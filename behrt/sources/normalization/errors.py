"""Errors in a source row, which reject its patient."""

from datetime import date

from behrt import timestamps
from behrt.errors import FieldError, InputError
from behrt.sources.normalization.rows import Origin


class RowError(Exception):
    def __init__(self, origin: Origin, field: str, message: str) -> None:
        self.origin: Origin = origin
        self.cause: InputError = FieldError.for_field(field, message)


def parse_row_timestamp(text: str | None, origin: Origin, field: str) -> date:
    try:
        return timestamps.parse_timestamp(text)
    except ValueError as error:
        raise RowError(origin, field, str(error)) from None
