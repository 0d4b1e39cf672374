"""Access to the data files that ship in this package."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def load_table(name: str) -> dict[str, Any]:
    """Parse `name`.toml on first use. Callers must not modify the result."""
    return tomllib.loads(
        files("behrt.terminology").joinpath("data", f"{name}.toml").read_text("utf-8")
    )
