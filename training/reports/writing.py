"""Writing a report as one self-contained HTML file and as JSON."""

import io
import re
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from pydantic import BaseModel

from behrt.artifacts.artifact import MANIFEST_FILE
from behrt.errors import InputError
from behrt.system.atomic_write import write_output_file
from training.reports.suppression import is_reportable

COLORS = ("#0b5cad", "#c4560c", "#1a7f5a", "#8a4fa3", "#a07800", "#555555")
MARKERS = "os^Dv"

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "behrt-risk",
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


def _format_task_name(name: str) -> str:
    return re.sub(r"(?i)\bicu\b", "ICU", name.replace("_", " ").capitalize())


def _format_number(value: float | None, format_spec: str) -> str:
    return "none" if value is None else format(value, format_spec)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("training.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(format_task_name=_format_task_name, format_number=_format_number)
_TEMPLATES.tests["reportable"] = is_reportable
_TEMPLATES.globals["zip"] = zip


def check_report_directory(directory: Path) -> None:
    if (directory.exists() and not directory.is_dir()) or (directory / MANIFEST_FILE).exists():
        raise InputError(f"{directory} is a file, a checkpoint or a bundle; choose another --out")


def write_report(
    template_name: str, output_directory: Path, input_path: str, report: BaseModel, **context: Any
) -> None:
    """Write report.html and report.json, neither of which may replace a file in `input_path`."""
    html = _TEMPLATES.get_template(f"{template_name}.html").render(report=report, **context)
    with (
        write_output_file(output_directory / "report.html", input_path) as html_path,
        write_output_file(output_directory / "report.json", input_path) as json_path,
    ):
        html_path.write_text(html, "utf-8")
        json_path.write_text(report.model_dump_json(indent=1), "utf-8")


def render_svg(figure: Figure) -> Markup:
    """Return `figure` as an `<svg>` element, without the XML prolog."""
    buffer = io.StringIO()
    metadata = {"Date": None, "Creator": None, "Format": None, "Type": None}
    figure.savefig(buffer, format="svg", dpi=160, metadata=metadata)
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])
