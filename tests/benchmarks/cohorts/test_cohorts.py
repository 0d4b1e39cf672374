from datetime import timedelta

import polars as pl
import pytest

from behrt.sources.detection import open_source
from benchmarks.cohorts.registry import read_cohort, write_journeys
from tests.processes import run_module


def write_table(path, columns, rows):
    path.parent.mkdir(exist_ok=True)
    pl.DataFrame(rows, columns.split(), orient="row", infer_schema_length=None).write_parquet(path)


def write_physionet_2012(directory):
    readings = [
        ("00:00", "Age", 54.0),
        ("00:00", "Gender", -1.0),
        ("00:00", "Height", -1.0),
        ("00:00", "ICUType", 4.0),
        ("01:30", "pH", 735.0),
        ("48:00", "Mg", 2.0),
    ]
    write_table(
        directory / "records.parquet",
        "RecordID Time Parameter Value",
        [(record_id, *reading) for record_id in (1, 2, 3) for reading in readings],
    )
    write_table(
        directory / "outcomes.parquet",
        "RecordID SOFA Length_of_stay Survival In-hospital_death",
        [(1, 3, 7, -1, 0), (2, 9, 8, 365, 0), (3, 14, -1, -1, 1)],
    )


def write_physionet_2019(directory):
    stays = {"no-sepsis": (30, 999), "onset-36": (40, 36), "onset-37": (40, 37), "early": (20, 12)}
    write_table(
        directory / "hours.parquet",
        "patient ICULOS SepsisLabel BaseExcess Lactate Age Gender Unit1 Unit2 HospAdmTime",
        [
            (patient_id, hour, int(hour >= onset_hour), -1.0, None, 60.5, 1, 1.0, 0.0, -3.0)
            for patient_id, (last_hour, onset_hour) in stays.items()
            for hour in range(1, last_hour + 1)
        ],
    )


def write_nafld(directory):
    write_table(
        directory / "nafld1.parquet",
        "id age male weight height bmi futime status",
        [(1, 57, 0, 60.0, 163, 22.6, 1500, 0), (2, 70, 1, None, None, None, 400, 1)],
    )
    write_table(
        directory / "nafld2.parquet",
        "id days test value",
        [(1, -1, test, 75.0) for test in ("hdl", "chol", "sbp", "dbp")],
    )
    write_table(
        directory / "nafld3.parquet",
        "id days event",
        [(1, 0, "diabetes"), (1, 1200, "MI"), (1, None, "nafld")],
    )


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    write_physionet_2012(directory / "physionet-2012")
    write_physionet_2019(directory / "physionet-2019")
    write_nafld(directory / "nafld")
    return directory


@pytest.fixture
def convert_cohort(data_directory, tmp_path):
    def convert_and_read(name):
        path = tmp_path / "cohort.jsonl"
        write_journeys(read_cohort(name, data_directory), path, data_directory)
        return list(open_source(str(path)))

    return convert_and_read


def list_measurements(visit):
    return [(lab.code, lab.value, lab.unit) for lab in visit.labs]


def test_physionet_2012_keeps_implausible_readings_and_omits_missing_ones(convert_cohort):
    journey = convert_cohort("physionet-2012")[0]
    (stay,) = journey.visits
    assert list_measurements(stay) == [("2744-1", 735.0, "[pH]"), ("19123-9", 2.0, "mg/dL")]
    assert stay.labs[0].time - stay.start == timedelta(minutes=90)
    assert journey.sex == "unknown"


def test_physionet_2012_labels_every_known_outcome_at_hour_48(convert_cohort):
    journeys = convert_cohort("physionet-2012")
    assert [{label.task: label.value for label in journey.labels} for journey in journeys] == [
        {"death_in_hospital": False, "death_within_1_year": False, "stay_over_7_days": False},
        {"death_in_hospital": False, "death_within_1_year": True, "stay_over_7_days": True},
        {"death_in_hospital": True, "death_within_1_year": True},
    ]
    assert journeys[0].labels[0].as_of - journeys[0].visits[0].start == timedelta(hours=48)


def test_physionet_2012_inputs_do_not_depend_on_outcomes(convert_cohort):
    survivor, _, decedent = convert_cohort("physionet-2012")
    excluded_fields = {"patient_id", "labels"}
    assert survivor.model_dump(exclude=excluded_fields) == decedent.model_dump(
        exclude=excluded_fields
    )


def test_physionet_2019_labels_only_patients_at_risk(convert_cohort):
    labels = {
        journey.patient_id: {
            (label.as_of - journey.visits[0].start) // timedelta(hours=1): label.value
            for label in journey.labels
        }
        for journey in convert_cohort("physionet-2019")
    }
    assert labels == {
        "no-sepsis": {12: False, 24: False},
        "onset-36": {12: True, 24: True},
        "onset-37": {12: False, 24: True},
        "early": {},
    }


def test_physionet_2019_record_length_does_not_reach_the_model(convert_cohort, demo):
    negative, positive = (
        demo.build_timeline(journey, journey.labels[0].as_of)
        for journey in convert_cohort("physionet-2019")[:2]
    )
    assert negative.open_stay
    assert negative.encounters == positive.encounters


def test_physionet_2019_keeps_a_base_excess_of_minus_one(convert_cohort):
    (stay,) = convert_cohort("physionet-2019")[0].visits
    assert list_measurements(stay) == [("11555-0", -1.0, "mmol/L")] * 30


def test_nafld_omits_duplicate_tests_and_keeps_follow_up(convert_cohort):
    survivor, decedent = convert_cohort("nafld")
    assert list_measurements(survivor.visits[0]) == [
        ("2085-9", 75.0, "mg/dL"),
        ("8480-6", 75.0, "mm[Hg]"),
    ]
    index_date = decedent.visits[0].start
    assert survivor.death_date is None
    assert survivor.observed_until.visits - index_date == timedelta(1500)
    assert decedent.death_date - index_date == timedelta(400)


def test_nafld_labels_exclude_prevalent_and_censored_outcomes(convert_cohort):
    journeys = convert_cohort("nafld")
    index_date = journeys[1].visits[0].start
    survivor_labels, decedent_labels = (
        {
            (
                label.task.removesuffix("_within_3_years"),
                (label.as_of - index_date).days,
            ): label.value
            for label in journey.labels
        }
        for journey in journeys
    )
    assert survivor_labels == {
        ("death", 0): False,
        ("heart_disease", 0): False,
        ("heart_failure", 0): False,
        ("heart_disease", 730): True,
    }
    assert decedent_labels == {
        ("death", 0): True,
        ("diabetes", 0): False,
        ("heart_disease", 0): False,
        ("heart_failure", 0): False,
    }


def test_command_writes_only_the_first_patients(data_directory, tmp_path):
    path = tmp_path / "cohort.jsonl"
    result = run_module(
        "benchmarks.cohorts", "physionet-2012", data_directory, "--out", path, "--patients", 2
    )
    assert result.returncode == 0, result.stderr
    assert [journey.patient_id for journey in open_source(str(path))] == ["1", "2"]
