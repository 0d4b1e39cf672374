import pytest

from behrt.errors import InputError
from behrt.tasks.definitions import Task, filter_diagnoses, read_tasks
from tests.journeys import build_record, make_patient, make_visit


@pytest.mark.parametrize(
    ("pattern", "code", "matches"),
    [
        ("G20-G25", "G25.81", True),
        ("G20-G25", "G26", False),
        ("g20 - g25", "G20.A1", True),
        ("C00-C96", "C7A.00", True),
        ("C00-C96", "D00.1", False),
        ("N18.4-N18.6", "N18.30", False),
        ("N18.4-N18.6", "585.6", True),
        ("icd9cm:250", "250.00", True),
        ("snomed:44054006", {"code": "44054006", "system": "snomed"}, True),
        ("snomed:4405400", {"code": "44054006", "system": "snomed"}, False),
    ],
)
def test_codes_match_by_range_parent_and_revision(pattern, code, matches):
    record = build_record(make_patient(make_visit("2020-01-10", "2020-01-14", code)))
    task = Task(outcome="diagnosis", codes=[pattern], horizon_days=30)
    assert (
        any(filter_diagnoses(record.full_timeline.diagnoses, task.codes, record.catalog)) == matches
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[a]\noutcome = "death"', "needs horizon_days"),
        ('[a]\noutcome = "diagnosis"\nhorizon_days = 9', "needs codes"),
        ('[a]\noutcome = "death"\nhorizon = 9', "a.horizon: Unknown field"),
        ('[a]\noutcome = "diagnosis"\nhorizon_days = 9\ncodes = ["250"]', "system:code"),
        ("[a", "not valid TOML"),
    ],
)
def test_invalid_task_file_reports_the_cause(tmp_path, text, cause):
    (path := tmp_path / "tasks.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_tasks(path)
