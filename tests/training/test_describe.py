import re

from tests.journeys import generate_journeys, make_patient, make_visit, write_jsonl
from tests.processes import run_module
from tests.sources import TABLES, read_source


def test_describe_continues_after_invalid_records_and_prints_events_and_coverage(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [{"sex": "x"}, *generate_journeys(100), {}])
    output = run_module("training.describe", "--data", data).stdout
    assert "Read: 102 of data.jsonl" in output
    assert re.search(r"would stop: 2 records\n.*line 1: .*\n.*line 102: ", output)
    assert (
        sum(
            map(
                int,
                re.search(r"Patients: (\d+) train, (\d+) validation, (\d+) test", output).groups(),
            )
        )
        == 100
    )
    assert re.search(r"\nlength_of_stay[ \d.%]+\n", output)
    assert re.search(r"\nicu_mortality.*would be left out", output)
    assert re.search(r"\ndiagnoses +\d+ +\d+\.\d%", output)


def test_describe_prints_the_share_of_unreadable_values(tmp_path):
    labs = [{"code": "2160-0", "value": value, "unit": "mg/dL"} for value in (1, 1.1, 1.2, -1)]
    stay = make_visit("2020-01-10", "2020-01-14", "I10", labs=labs)
    documents = [make_patient(stay, patient_id=index) for index in range(40)]
    data = write_jsonl(tmp_path / "data.jsonl", documents)
    output = run_module("training.describe", "--data", data).stdout
    assert re.search(r"Unreadable values\n.*\nlabs .* 25\.0%\n", output)


def test_convert_writes_the_same_journeys_as_json_lines(tmp_path):
    assert (
        run_module("training.convert", "--data", TABLES, "--out", tmp_path / "out.jsonl").returncode
        == 0
    )
    assert read_source(tmp_path / "out.jsonl").journeys == read_source(TABLES).journeys


def test_describe_skips_a_patient_with_an_unterminated_past_stay(tmp_path):
    unterminated = make_patient(make_visit("2015-01-01"), make_visit("2020-01-10", "2020-01-14"))
    data = write_jsonl(tmp_path / "data.jsonl", [unterminated, *generate_journeys(20)])
    assert (
        "Set aside: 1 patients whose stay" in run_module("training.describe", "--data", data).stdout
    )
