"""The public data sets, in each format that they are published in."""

import gzip
import json

import polars as pl
import pytest
from fhir.resources.R4B.bundle import Bundle

from behrt.errors import InputError
from behrt.terminology.codes import make_code_key
from benchmarks.cohorts.synpuf import convert_to_tables
from tests.processes import run_module, run_server
from tests.sources import read_source


def read_stays(directory):
    """Return inpatient stays with naive times, since only the FHIR format has time zones."""
    return sorted(
        (
            visit.start.replace(tzinfo=None),
            visit.end.replace(tzinfo=None),
            visit.planned,
            sorted(
                make_code_key("diagnoses", entry.system, entry.code) for entry in visit.diagnoses
            ),
        )
        for journey in read_source(directory).journeys.values()
        for visit in journey.visits
        if visit.type == "inpatient"
    )


def test_tables_meds_and_fhir_give_the_same_stays_and_diagnoses(shared_data):
    expected_stays = read_stays(shared_data / "mimic-iv-demo")
    assert (len(expected_stays), sum(len(stay[-1]) for stay in expected_stays)) == (275, 4506)
    assert read_stays(shared_data / "mimic-iv-demo-meds") == expected_stays
    assert read_stays(shared_data / "mimic-iv-demo-fhir") == expected_stays


@pytest.mark.parametrize(
    ("data_format", "options"), [("meds", {}), ("fhir", {}), ("omop", {"follow_up": "365d"})]
)
def test_each_format_trains_and_scores(
    shared_data, finetune, bundled, tmp_path, data_format, options
):
    data, output_path = shared_data / f"mimic-iv-demo-{data_format}", tmp_path / "scores.csv"
    bundle = bundled(finetune(data, epochs=0.3, **options))
    assert (
        run_module(
            "app.score",
            "--model",
            bundle.directory,
            "--data",
            data,
            "--out",
            output_path,
            "--at",
            "discharge",
        ).returncode
        == 0
    )
    rows = pl.read_csv(output_path, infer_schema=False)
    assert rows["error"].count() == 0
    assert rows["mortality.not_applicable"].value_counts().drop_nulls().rows() == [
        ("the patient has died", 15)
    ]
    assert rows["readmission.probability"].count() == len(rows) - 15 > 250


def test_omop_observation_periods_require_explicit_follow_up(shared_data, finetune):
    with pytest.raises(InputError, match=r"24\.5% with 'stated'.* 18\.3% with '365d'"):
        finetune(shared_data / "mimic-iv-demo-omop")


def test_synthea_trains_and_scores_over_http(shared_data, finetune, bundled, demo_server):
    directory = shared_data / "synthea-fhir-r4"
    trained_bundle = bundled(finetune(directory, min_events=1))
    snomed_keys = [key for key in trained_bundle.tokenizer.code_ids["diagnoses"] if "snomed" in key]
    assert snomed_keys
    # Of these 12 patients, fewer than 11 share any display text.
    assert not trained_bundle.load_descriptions().keys() & snomed_keys
    scored_count = 0
    with run_server("--model", trained_bundle.directory, "--workers", 1) as trained_server:
        for file in directory.glob("*.json.gz"):
            body = gzip.decompress(file.read_bytes())
            demo_response, trained_response = (
                server.post("/predict/fhir", content=body).json()
                for server in (demo_server, trained_server)
            )
            assert all(
                Bundle.model_validate(response).entry
                for response in (demo_response, trained_response)
            )
            assert "prediction" not in json.dumps(demo_response)
            assert "uncalibrated" in json.dumps(trained_response)
            scored_count += "prediction" in json.dumps(trained_response)
    assert scored_count > 0


def test_synpuf_trains_with_censoring_and_onset_labels(shared_data, finetune, tmp_path):
    convert_to_tables(shared_data / "cms-synpuf", tmp_path)
    patients = pl.read_csv(tmp_path / "patients.csv", infer_schema=False).head(12_000)
    for path in tmp_path.glob("*.csv"):
        pl.read_csv(path, infer_schema=False).join(patients, "patient_id", "semi").write_csv(path)
    checkpoint = finetune(tmp_path, epochs=0.2)
    test_metrics = checkpoint.card.test
    assert test_metrics["onset_ischaemic_heart_disease"].events > 20
    output = run_module("training.describe", "--data", tmp_path, "--tasks", "mortality").stdout
    (row,) = (line.split() for line in output.splitlines() if line.startswith("mortality"))
    censored_count = int(row[4].replace(",", ""))
    assert censored_count > 1000
