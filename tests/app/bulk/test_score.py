import csv
import json
from datetime import UTC, datetime

import polars as pl
import pytest

from behrt.schema.parsing import validate_journey
from behrt.sources.synthetic import SyntheticSource
from tests.journeys import (
    CASES_DIRECTORY,
    generate_journeys,
    load_example,
    make_patient,
    make_visit,
    write_jsonl,
)
from tests.processes import run_module, run_server
from tests.resources import load_example_resources, make_bundle
from tests.sources import TABLES, write_files


def run_score(data, output_path, *options):
    result = run_module("app.score", "--demo", "--data", data, "--out", output_path, *options)
    assert result.returncode == 0, result.stderr
    return (
        [json.loads(line) for line in output_path.read_text().splitlines()]
        if output_path.suffix == ".jsonl"
        else output_path
    )


def test_jsonl_rows_match_predict_and_an_invalid_record_gets_an_error_row(tmp_path, demo_server):
    data = write_jsonl(
        tmp_path / "data.jsonl", [load_example(), {"patient_id": "bad"}, load_example()]
    )
    first, error_row, last = run_score(data, tmp_path / "out.jsonl")
    assert first == last == demo_server.post("/predict", json=load_example()).json()
    assert (error_row["patient_id"], error_row["status"], error_row["instance"]) == (
        "bad",
        422,
        f"{data}, line 2",
    )


@pytest.mark.parametrize("invalid_cells", ["soon,", "2026-01-13 11:05,maybe"])
def test_invalid_table_row_fails_only_its_patient(tmp_path, invalid_cells):
    files = {
        file.name: file.read_text().replace("2026-01-13 11:05,", invalid_cells)
        for file in TABLES.iterdir()
    }
    error_row, scored_row = run_score(
        write_files(tmp_path / "tables", files), tmp_path / "out.jsonl"
    )
    assert error_row["instance"].endswith("events.csv, row 5")
    assert scored_row["scores"]["mortality"]["status"] == "ok"


def test_parallel_scoring_preserves_order_and_scores(tmp_path, demo):
    rows = pl.read_parquet(run_score("demo:2000", tmp_path / "out.parquet"))
    assert rows["patient_id"].to_list() == [f"synthetic-0-{n}" for n in range(2000)]
    expected = [
        demo.score_journey(journey)["scores"]["mortality"].get("probability")
        for journey in SyntheticSource(20)
    ]
    assert rows["mortality.probability"][:20].to_list() == expected


@pytest.mark.parametrize(("stay_event", "field"), [("admission", "start"), ("discharge", "end")])
def test_at_option_scores_every_stay_as_of_its_admission_or_discharge(
    tmp_path, demo, stay_event, field
):
    stays = [
        make_visit("2020-01-10T08:00", "2020-01-14T10:00", "J18.9"),
        make_visit("2020-03-01T08:00", "2020-03-09T10:00", "A41.9"),
    ]
    rows = run_score(
        write_jsonl(tmp_path / "data.jsonl", [make_patient(*stays)]),
        tmp_path / "out.jsonl",
        "--at",
        stay_event,
    )
    assert rows == [
        demo.score_journey(validate_journey(make_patient(*stays, as_of=stay[field])))
        for stay in stays
    ]


def test_text_in_a_csv_cannot_become_a_formula(tmp_path):
    ids = ["=1+1", "+1", "-1+2", "@SUM(A1)", "a;=1", "-7391666713304457659"]
    data = write_jsonl(
        tmp_path / "data.jsonl", [load_example() | {"patient_id": patient_id} for patient_id in ids]
    )
    text = run_score(data, tmp_path / "out.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert [row["patient_id"] for row in rows] == [
        *(f"'{patient_id}" for patient_id in ids[:4]),
        *ids[4:],
    ]
    assert '"a;=1"' in text
    assert 0 < float(rows[0]["mortality.probability"]) < 1


def test_input_file_is_never_overwritten(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [load_example()])
    assert run_module("app.score", "--demo", "--data", data, "--out", data).returncode == 1
    assert json.loads(data.read_text()) == load_example()


def test_code_map_translates_site_codes(tmp_path, demo):
    (code_map := tmp_path / "map.csv").write_text(
        "System;Code;To system;To code\nsnomed;84114007;icd10cm;I50.9\n"
    )
    snomed_journey, icd_journey = (
        make_patient(make_visit("2020-01-10", "2020-01-14", code))
        for code in ({"code": "84114007", "system": "http://snomed.info/sct"}, "I50.9")
    )
    (row,) = run_score(
        write_jsonl(tmp_path / "data.jsonl", [snomed_journey]),
        tmp_path / "out.jsonl",
        "--code-map",
        code_map,
    )
    with run_server("--demo", "--workers", 1, "--code-map", code_map) as server:
        assert (
            row
            == server.post("/predict", json=snomed_journey).json()
            == demo.score_journey(validate_journey(icd_journey))
        )


def test_empty_source_is_an_error_and_writes_no_file(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [])
    result = run_module("app.score", "--demo", "--data", data, "--out", tmp_path / "out.csv")
    assert result.returncode == 1
    assert "no journey" in result.stderr
    assert [*tmp_path.iterdir()] == [data]


def test_truncated_fhir_bundle_gets_an_error_row(tmp_path):
    text = json.dumps(make_bundle(*load_example_resources()))
    directory = write_files(tmp_path / "bundles", {"cut.json": text[:-99], "whole.json": text})
    error_row, scored_row = run_score(directory, tmp_path / "out.jsonl")
    assert (error_row["instance"], scored_row["patient_id"]) == (
        str(directory / "cut.json"),
        "example-1",
    )


def test_open_stay_without_as_of_gets_the_same_error_as_predict(tmp_path, demo_server):
    journey = make_patient(make_visit("2020-01-10T08:00", None, "J18.9"))
    data = write_jsonl(tmp_path / "data.jsonl", [journey])
    result = run_module("app.score", "--demo", "--data", data, "--out", tmp_path / "out.jsonl")
    assert result.returncode == 1
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert row["errors"][0]["path"] == "as_of"
    assert row.items() >= demo_server.post("/predict", json=journey).json().items()


@pytest.mark.parametrize("options", [("--at", "admission"), ("--as-of", "2020-01-10T08:00")])
def test_open_stay_is_scored_when_an_option_sets_the_time(tmp_path, demo, options):
    journey = make_patient(make_visit("2020-01-10T08:00", None, "J18.9"))
    data = write_jsonl(tmp_path / "data.jsonl", [journey])
    expected = demo.score_journey(validate_journey(journey | {"as_of": "2020-01-10T08:00"}))
    assert run_score(data, tmp_path / "out.jsonl", *options) == [expected]


def test_open_stay_in_tables_is_an_error_row(tmp_path):
    error_row, scored_row = run_score(CASES_DIRECTORY / "tables/open-stay", tmp_path / "out.jsonl")
    assert (error_row["patient_id"], error_row["errors"][0]["path"]) == ("101", "as_of")
    assert scored_row["scores"]["mortality"]["status"] == "ok"


def test_run_whose_rows_all_fail_keeps_the_previous_result(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [{"patient_id": "bad"}])
    (output_path := tmp_path / "out.csv").write_text("previous")
    result = run_module("app.score", "--demo", "--data", data, "--out", output_path)
    assert (result.returncode, output_path.read_text()) == (1, "previous")
    assert "birth_date" in result.stderr


def test_code_map_is_never_overwritten(tmp_path):
    text = "system,code,to_system,to_code\nsnomed,84114007,icd10cm,I50.9\n"
    (code_map := tmp_path / "map.csv").write_text(text)
    options = ("--data", "demo:1", "--code-map", code_map, "--out", code_map)
    assert "part of the input data" in run_module("app.score", "--demo", *options).stderr
    assert code_map.read_text() == text


@pytest.mark.parametrize(("options", "as_of"), [(("--as-of", "now"), None), ((), "now")])
def test_now_is_one_instant_for_the_whole_run(tmp_path, options, as_of):
    journeys = [journey | {"as_of": as_of} for journey in generate_journeys(600)]
    start_date = datetime.now(UTC).date().isoformat()
    data = write_jsonl(tmp_path / "data.jsonl", journeys)
    (instant,) = {row["as_of"] for row in run_score(data, tmp_path / "out.jsonl", *options)}
    assert instant >= start_date


@pytest.mark.parametrize(("name", "read"), [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet)])
def test_table_rows_and_the_summary_report_what_was_lost(tmp_path, name, read):
    labs = [
        {"code": "2524-7", "value": 9, "unit": "furlongs", "time": "2020-01-10T09:00"},
        *({"code": "2160-0", "value": 1, "time": f"2020-01-12T0{hour}:00"} for hour in (1, 2)),
    ]
    journey = make_patient(
        make_visit("2020-01-10T08:00", None, "J18.9", labs=labs),
        as_of="2020-01-11T08:00",
        set_aside=[{"reason": "rows with no code", "count": 3, "withholds": True}],
    )
    data = write_jsonl(tmp_path / "data.jsonl", [journey, load_example()])
    result = run_module("app.score", "--demo", "--data", data, "--out", tmp_path / name)
    rows = read(tmp_path / name)
    assert rows["set_aside", "unreadable_values", "not_yet_known", "outside_window"].rows() == [
        ("3 rows with no code", 1, 2, 0),
        (None, 0, 0, 0),
    ]
    task_count = sum(column.endswith(".probability") for column in rows.columns)
    assert f"{task_count} scores withheld in 1 answers" in result.stderr
