"""The inference server and the bulk scoring command."""

from pathlib import Path

DEMO_BUNDLE_PATH = Path(__file__).with_name("demo")
EXAMPLE_JOURNEY_PATH = Path(__file__).with_name("example.json")
