"""The simulation's codes, rates and effects, loaded from `parameters.toml`."""

import tomllib
from pathlib import Path

PARAMETERS = tomllib.loads(Path(__file__).with_name("parameters.toml").read_text("utf-8"))
