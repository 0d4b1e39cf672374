"""The real MIMIC-IV demo, against a calculation that shares no code with the product."""

import csv
import gzip
import re
from collections import defaultdict
from datetime import datetime, timedelta

import pytest

from behrt.sources.detection import open_source
from behrt.tasks.follow_up import FollowUpRule
from behrt.timeline.timeline import PatientRecord
from behrt.timestamps import to_datetime
from tests.journeys import TASKS, load_demo_tokenizer
from tests.processes import run_module, run_server
from training.data.cohort import iter_labeled_timelines
from training.data.outcomes import classify_at_horizon

# Patterns of "revision:code": the outcome, and other codes that exclude a patient.
ONSETS = {
    "onset_depression": (r"10:F32|9:(311|2962|29682|2980)", r"10:F33|9:2963"),
    "onset_ischaemic_heart_disease": (r"10:I25|9:(412|414|4292)", "$^"),
    "onset_movement_disorder": (r"10:G2[0-5]|9:(332|333)", "$^"),
}


@pytest.fixture(scope="module")
def directory(shared_data):
    return shared_data / "mimic-iv-demo"


@pytest.fixture(scope="module")
def journeys(directory):
    return {journey.patient_id: journey for journey in open_source(str(directory))}


def read_rows(directory, name):
    with gzip.open(directory / f"{name}.csv.gz", "rt") as stream:
        return list(csv.DictReader(stream))


def read_raw_stays(directory):
    codes, stays = defaultdict(list), defaultdict(list)
    for row in read_rows(directory, "hosp/diagnoses_icd"):
        codes[row["hadm_id"]].append(f"{row['icd_version']}:{row['icd_code']}")
    for row in sorted(read_rows(directory, "hosp/admissions"), key=lambda row: row["admittime"]):
        start, end = (datetime.fromisoformat(row[name]) for name in ("admittime", "dischtime"))
        patient_stays = stays[row["subject_id"]]
        if not patient_stays or start - patient_stays[-1]["end"] > timedelta(minutes=60):
            planned = row["admission_type"] in ("ELECTIVE", "SURGICAL SAME DAY ADMISSION")
            patient_stays.append({"start": start, "planned": planned, "codes": []})
        patient_stays[-1] |= {"end": end, "died": row["hospital_expire_flag"] == "1"}
        patient_stays[-1]["codes"] += [(end, code) for code in codes[row["hadm_id"]]]
    return stays


def compute_reference_labels(directory):
    labels, stays = {}, read_raw_stays(directory)
    for row in read_rows(directory, "hosp/patients"):
        patient_id, patient_stays = row["subject_id"], stays[row["subject_id"]]
        death = datetime.fromisoformat(f"{row['dod']}T23:59:59") if row["dod"] else datetime.max
        timed_codes = [timed_code for stay in patient_stays for timed_code in stay["codes"]]
        for index, stay in enumerate(patient_stays):
            start, end = stay["start"], stay["end"]
            labels[patient_id, start, "hospital_mortality"] = stay["died"]
            labels[patient_id, start, "length_of_stay"] = end - start > timedelta(3)
            labels[patient_id, start, "mortality"] = death - start <= timedelta(365)
            if stay["died"]:
                continue
            labels[patient_id, end, "mortality"] = death - end <= timedelta(365)
            is_readmitted = any(
                later_stay["start"] - end <= timedelta(30) and not later_stay["planned"]
                for later_stay in patient_stays[index + 1 :]
            )
            labels[patient_id, start, "readmission"] = labels[patient_id, end, "readmission"] = (
                is_readmitted
            )
            if any(re.match("10:I50|9:428", code) for _, code in stay["codes"]):
                labels[patient_id, end, "heart_failure_readmission"] = is_readmitted
            for task, (onset_pattern, exclusion_pattern) in ONSETS.items():
                if not any(
                    re.match(f"{onset_pattern}|{exclusion_pattern}", code)
                    for time, code in timed_codes
                    if time <= end
                ):
                    codes_in_horizon = (
                        code for time, code in timed_codes if end < time <= end + timedelta(180)
                    )
                    labels[patient_id, end, task] = any(
                        re.match(onset_pattern, code) for code in codes_in_horizon
                    )
    icu_stays = defaultdict(list)
    for row in sorted(read_rows(directory, "icu/icustays"), key=lambda row: row["intime"]):
        start, end = (datetime.fromisoformat(row[name]) for name in ("intime", "outtime"))
        patient_stays = icu_stays[row["subject_id"]]
        if patient_stays and start - patient_stays[-1][1] <= timedelta(minutes=60):
            start = patient_stays.pop()[0]
        patient_stays.append((start, end))
        labels[row["subject_id"], start, "icu_length_of_stay"] = end - start > timedelta(3)
    return labels


def test_labels_agree_with_an_independent_calculation(directory, journeys):
    actual = {}
    for patient_id, journey in journeys.items():
        record = PatientRecord(journey, load_demo_tokenizer().catalog)
        for timeline, outcomes in iter_labeled_timelines(record, TASKS, FollowUpRule("stated", 0)):
            for task, observed in outcomes.items():
                is_observed, positive = classify_at_horizon(TASKS[task], *observed)
                if is_observed:
                    actual[patient_id, to_datetime(timeline.as_of).replace(tzinfo=None), task] = (
                        positive
                    )
    expected = compute_reference_labels(directory)
    assert {key: actual.get(key) for key in expected} == expected
    discharges = {
        (patient_id, stay["end"])
        for patient_id, patient_stays in read_raw_stays(directory).items()
        for stay in patient_stays
    }
    only_at_discharge = {"heart_failure_readmission", "readmission", "mortality", *ONSETS}
    assert not [
        key
        for key in actual.keys() - expected.keys()
        if key[:2] in discharges and key[2] in only_at_discharge
    ]


@pytest.fixture(scope="module")
def bundle(directory, language_model, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("mimic")
    training_arguments = ("--language-model", language_model, "--epochs", 1, "--pretrain-epochs", 2)
    training_run = run_module(
        "training.finetune",
        "--data",
        directory,
        "--out",
        output_directory / "checkpoint",
        *training_arguments,
    )
    assert "Left out onset_movement_disorder" in training_run.stderr
    assert "Set aside: 1 BMIs" in training_run.stderr
    assert (
        run_module(
            "model_export",
            output_directory / "checkpoint",
            "--out",
            output_directory / "bundle",
            "--data",
            directory,
        ).returncode
        == 0
    )
    return output_directory / "bundle"


def test_both_models_score_all_260_live_discharges(directory, journeys, bundle, demo_server):
    live_discharges = [
        row for row in read_rows(directory, "hosp/admissions") if row["hospital_expire_flag"] == "0"
    ]
    assert len(live_discharges) == 260
    with run_server("--model", bundle) as trained_server:
        for row in live_discharges:
            document = journeys[row["subject_id"]].model_dump(mode="json", exclude_none=True)
            for server in (trained_server, demo_server):
                prediction = server.post(
                    "/predict", json=document | {"as_of": row["dischtime"]}
                ).json()
                assert {
                    prediction["scores"][task]["status"] for task in ("mortality", "readmission")
                } == {"ok"}
