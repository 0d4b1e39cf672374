"""The explanations that a caller requests. This module does not import torch."""

from collections.abc import Iterable
from typing import NamedTuple

from behrt.errors import FieldError
from behrt.tasks.definitions import Tasks


class ExplanationOptions(NamedTuple):
    tasks: tuple[str, ...] = ()
    attention: bool = False


def parse_explanation_options(
    explain: Iterable[str], attention: bool, tasks: Tasks
) -> ExplanationOptions | None:
    """Parse comma-separated task names, or `all`. Return None if nothing is requested."""
    names = {name.strip().lower() for value in explain for name in value.split(",")}
    if not names <= {*tasks, "all"}:
        raise FieldError.for_field("explain", f"Should be all, or one of {', '.join(tasks)}")
    task_names = tuple(name for name in tasks if name in names or "all" in names)
    return ExplanationOptions(task_names, attention) if task_names or attention else None
