"""The server's command line, generated from the fields of `Settings`."""

import argparse
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_settings import SettingsError

from app.settings import Settings
from behrt.errors import FieldError, InputError

_LIST_ITEM = re.compile(r'(?:"[^"]*"|\{[^}]*\}|[^,])+')
"""Text up to the next comma that is outside quotes and braces."""


def parse_settings(arguments: Sequence[str] | None = None) -> Settings:
    """Build `Settings` from `arguments`, which take precedence over `BEHRT_*` variables."""
    values = vars(_build_parser().parse_args(arguments))
    for name, value in values.items():
        origin = get_origin(Settings.model_fields[name].annotation)
        if origin is dict:
            values[name] = dict(value)
        elif origin is list:
            values[name] = [item for items in value for item in items]
    try:
        return Settings(**values)
    except ValidationError as error:
        raise FieldError.from_validation_error(error) from None
    except SettingsError as error:
        raise InputError(f"{error}; lists and maps in variables must be JSON") from None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m app",
        description=Settings.__doc__,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, field in Settings.model_fields.items():
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, help=_format_help(field), **_get_argument_options(field))
    return parser


def _get_argument_options(field: FieldInfo) -> dict[str, Any]:
    """Return `add_argument` options that split the text. `Settings` validates the values."""
    origin = get_origin(field.annotation)
    if field.annotation is bool:
        return {"action": argparse.BooleanOptionalAction}
    if origin is list:
        return {"action": "extend", "nargs": "+", "type": _parse_list, "metavar": "LIST"}
    if origin is dict:
        return {"action": "extend", "type": _parse_key_value_pairs, "metavar": "KEY=VALUE"}
    if origin is Literal:
        return {"metavar": "{" + ",".join(get_args(field.annotation)) + "}"}
    return {"type": lambda text: None if text == "null" else text, "metavar": "VALUE"}


def _format_help(field: FieldInfo) -> str:
    default = f" (default: {field.default})" if field.default else ""
    return f"{field.description}{default}".replace("%", "%%")


def _parse_list(text: str) -> list[Any]:
    """Parse a JSON array, or comma-separated items with optional brackets and quotes."""
    with suppress(ValueError):
        if isinstance(items := json.loads(text), list):
            return items
    if (text := text.strip()).startswith("[") and text.endswith("]"):
        text = text[1:-1]
    return [item.strip().strip('"') for item in _LIST_ITEM.findall(text)]


def _parse_key_value_pairs(text: str) -> list[tuple[str, Any]]:
    """Parse a list whose items are JSON objects or KEY=VALUE."""
    pairs: list[tuple[str, Any]] = []
    try:
        for item in _parse_list(text):
            if isinstance(item, dict):
                pairs += item.items()
            elif str(item).startswith("{"):
                pairs += json.loads(item).items()
            else:
                key, value = str(item).split("=", 1)
                pairs.append((key.strip('"'), value.strip('"')))
    except ValueError:
        raise argparse.ArgumentTypeError("expected KEY=VALUE or a JSON object") from None
    return pairs
