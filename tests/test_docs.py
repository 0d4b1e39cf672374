"""The documentation's examples run, and its tables list every option, task and metric."""

import json
import re
import subprocess

import pytest

from app.settings import Settings
from behrt.schema.prediction import WarningCode
from behrt.sources.layout import read_layout
from behrt.sources.tabular.plain import COLUMNS
from behrt.tasks.definitions import Task, read_tasks
from tests.processes import ROOT

PAGE_PATHS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(name):
    return (ROOT / name).read_text()


def test_readme_curl_command_returns_four_risk_scores(demo_server):
    (command,) = re.findall(r"^curl .*", read_page("README.md"), re.MULTILINE)
    command = command.replace(":8000", f":{demo_server.port}")
    output = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, check=True).stdout
    scores = json.loads(output)["scores"]
    for task in ("mortality", "length_of_stay", "readmission", "onset_depression"):
        assert 0 < scores[task]["probability"] < 1


def test_the_example_layout_is_valid(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", read_page("docs/data.md"), re.DOTALL)
    (tmp_path / "layout.toml").write_text(text)
    assert read_layout(tmp_path, None).get_value_map("type")["ip"] == "inpatient"


def test_the_example_task_file_is_valid(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", read_page("docs/tasks.md"), re.DOTALL)
    (path := tmp_path / "tasks.toml").write_text(text)
    assert read_tasks(path)


@pytest.mark.parametrize(
    ("name", "identifiers"),
    [
        ("docs/serving.md", [f"--{name.replace('_', '-')}" for name in Settings.model_fields]),
        ("docs/api.md", WarningCode.__args__),
        ("docs/data.md", [name for kinds in COLUMNS.values() for group in kinds for name in group]),
        ("docs/tasks.md", [*Task.model_fields, *read_tasks()]),
    ],
)
def test_every_option_warning_and_task_is_documented(name, identifiers):
    assert [
        identifier for identifier in identifiers if f"`{identifier}" not in read_page(name)
    ] == []


def test_every_metric_is_documented(demo_server):
    names = re.findall(r"^# TYPE (behrt_\w+)", demo_server.get("/metrics").text, re.MULTILINE)
    metric_names = [name for name in names if not name.endswith("_created")]
    assert (
        metric_names
        and [name for name in metric_names if f"`{name}`" not in read_page("docs/monitoring.md")]
        == []
    )


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_resolve(path):
    targets = re.findall(r"\]\((?!http)([^)#]+)", path.read_text())
    assert [target for target in targets if not (path.parent / target).exists()] == []
