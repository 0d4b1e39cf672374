"""The MEDS source, on a data set that is validated against the `meds` package's schemas."""

from datetime import datetime

import meds
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from behrt.sources.detection import open_source
from behrt.tasks.splits import get_split
from behrt.terminology.codes import make_code_key
from tests.journeys import parse_instant
from tests.sources import read_source

EVENTS = [
    (1, None, "GENDER//F", None),
    (1, "1950-03-04", meds.birth_code, None),
    (1, "2020-01-10 08:00", "HOSPITAL_ADMISSION//ELECTIVE//REFERRAL", None),
    (1, "2020-01-10 08:00", "DIAGNOSIS//ICD//9//0389", None),
    (1, "2020-01-10 09:00", "LAB//77//mg/dL", 1.9),
    (1, "2020-01-11 00:00", "PROCEDURE//ICD//10//5A09357", None),
    (1, "2020-01-11 10:00", "MEDICATION//Heparin//Not Given", None),
    (1, "2020-01-11 11:00", "MEDICATION//START//Furosemide", None),
    (1, "2020-01-14 10:00", "HOSPITAL_DISCHARGE//HOME", None),
    (1, "2020-01-14 10:00", "HOSPITAL_ADMISSION//URGENT", None),
    (1, "2020-01-14 10:00", "DIAGNOSIS//ICD//10//I509", None),
    (1, "2020-01-20 10:00", "HOSPITAL_DISCHARGE//DIED", None),
    (1, "2020-01-20 00:00", meds.death_code, None),
    (2, "1960-01-01", meds.birth_code, None),
    (2, "2021-05-05 10:00", "ICD10CM/E11.9", None),
    (2, "2021-06-01 10:00", "HOSPITAL_ADMISSION", None),
    (2, "2021-06-01 10:00", "HOSPITAL_DISCHARGE", None),
    (2, "2021-07-01 10:00", "HOSPITAL_ADMISSION", None),
]


def write_parquet(path, schema, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(
        [dict(zip(schema.schema().names, row, strict=False)) for row in rows], schema.schema()
    )
    if schema is meds.LabelSchema:
        table = table.select(range(3))
    schema.validate(table)
    pq.write_table(table, path)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("meds")
    events = [
        (subject_id, time and datetime.fromisoformat(time), *rest)
        for subject_id, time, *rest in EVENTS
    ]
    for subject in (1, 2):
        write_parquet(
            root / meds.data_subdirectory / "any" / f"{subject}.parquet",
            meds.DataSchema,
            [event for event in events if event[0] == subject],
        )
    write_parquet(
        root / meds.subject_splits_filepath,
        meds.SubjectSplitSchema,
        [(1, meds.held_out_split), (2, meds.tuning_split)],
    )
    write_parquet(
        root / meds.code_metadata_filepath,
        meds.CodeMetadataSchema,
        [("LAB//77//mg/dL", "Creatinine", ["LOINC/2160-0"])],
    )
    write_parquet(
        root / "labels" / "sepsis" / "0.parquet",
        meds.LabelSchema,
        [(1, datetime(2020, 1, 11), True)],
    )
    return root


@pytest.fixture(scope="module")
def contents(directory):
    return read_source(directory)


def test_pairs_admissions_and_discharges_into_visits(contents):
    first, second = contents.journeys["1"].visits
    assert (first.planned, second.planned, first.end) == (True, False, second.start)
    zero_length_stay, open_stay, clinic = contents.journeys["2"].visits
    assert (zero_length_stay.end, open_stay.end, clinic.type) == (
        zero_length_stay.start,
        None,
        "outpatient",
    )


def test_billing_codes_are_available_at_discharge_of_their_stay(contents):
    def get_available_keys(time):
        events = contents.build_record("1").cut_at(parse_instant(time)).iter_events()
        return {event.key for event in events if event.kind != "observations"}

    assert get_available_keys("2020-01-13") == {"loinc:2160-0", "local:furosemide"}
    assert get_available_keys("2020-01-14T10:00") - get_available_keys("2020-01-13") == {
        "icd9cm:0389",
        "icd10cm:I509",
        "icd10pcs:5A09357",
    }


def test_lab_value_keeps_precision_and_unit(contents, directory):
    (lab,) = contents.journeys["1"].visits[0].labs
    assert (lab.value, lab.unit) == (1.9, "mg/dL")
    assert open_source(str(directory)).read_descriptions() == {
        make_code_key("labs", None, "2160-0"): "Creatinine"
    }


def test_midnight_death_moves_to_stay_end_and_is_excluded_from_input(contents):
    assert not contents.build_record("1").cut_at(parse_instant("2020-01-20T09:00")).is_dead
    assert contents.build_record("1").cut_at(parse_instant("2020-01-20T10:00")).is_dead
    assert "DIED" not in contents.journeys["1"].model_dump_json()


def test_reads_splits_and_labels(contents):
    assert [*map(get_split, contents.journeys.values())] == ["test", "validation"]
    (label,) = contents.journeys["1"].labels
    assert (label.task, label.as_of.isoformat(), label.value) == (
        "sepsis",
        "2020-01-11T00:00:00+00:00",
        True,
    )
