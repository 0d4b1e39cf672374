import pytest

from behrt.errors import InputError
from behrt.sources.detection import open_source
from tests.journeys import parse_instant
from tests.sources import read_source, write_files

TABLES = {
    "hosp/patients.csv": """subject_id,gender,anchor_age,anchor_year,dod
        1,F,70,2150,2150-03-09
        2,M,40,2120,2120-06-04""",
    "hosp/admissions.csv": """subject_id,hadm_id,admittime,dischtime,deathtime,admission_type,discharge_location,hospital_expire_flag
        1,11,2150-03-01 08:00:00,2150-03-09 00:00:00,2150-03-09 11:00:00,URGENT,DIED,1
        1,12,2150-01-10 08:00:00,2150-01-14 10:00:00,,ELECTIVE,HOME,0
        2,21,2120-06-01 08:00:00,2120-06-04 10:00:00,,URGENT,HOSPICE,0""",
    "hosp/diagnoses_icd.csv": """subject_id,hadm_id,seq_num,icd_code,icd_version
        1,12,1,0389,9
        1,11,2,E8809,10""",
    "hosp/procedures_icd.csv": """subject_id,hadm_id,seq_num,chartdate,icd_code,icd_version
        1,12,1,2150-01-10,0040,9""",
    "hosp/labevents.csv": """subject_id,hadm_id,itemid,charttime,storetime,valuenum,valueuom
        1,12,50912,2150-01-10 09:00:00,2150-01-10 10:05:00,1.9,mg/dL
        1,,50912,2150-01-11 09:00:00,,2.1,mg/dL
        1,,50912,2150-02-01 09:00:00,2150-02-01 10:00:00,1.2,mg/dL""",
    "hosp/omr.csv": """subject_id,chartdate,result_name,result_value
        1,2150-02-01,BMI (kg/m2),4649
        1,2150-01-12,BMI (kg/m2),31.5""",
}


@pytest.fixture
def contents(tmp_path):
    return read_source(write_files(tmp_path, TABLES))


def test_billing_codes_keep_zeros_and_revision_and_are_available_at_discharge(contents):
    fatal_stay, survived_stay, _ = contents.journeys["1"].visits
    entries = [*survived_stay.diagnoses, *survived_stay.procedures, *fatal_stay.diagnoses]
    assert [(entry.system, entry.code, entry.time) for entry in entries] == [
        ("icd9cm", "0389", None),
        ("icd9pcs", "0040", None),
        ("icd10cm", "E8809", None),
    ]


def test_lab_is_available_at_storetime_and_assigned_to_visit_by_time(contents):
    _, stay, clinic = contents.journeys["1"].visits
    assert [lab.time.isoformat() for lab in stay.labs] == [
        "2150-01-10T10:05:00+00:00",
        "2150-01-11",
    ]
    assert (clinic.type, clinic.labs[0].value) == ("outpatient", 1.2)


def test_lab_keeps_its_item_and_bound_after_a_spreadsheet(tmp_path):
    labs = TABLES["hosp/labevents.csv"].replace("50912", '"50,912"').replace("1.9", ">1.9")
    journey = read_source(write_files(tmp_path, TABLES | {"hosp/labevents.csv": labs})).journeys[
        "1"
    ]
    lab = journey.visits[1].labs[0]
    assert (lab.code, lab.comparator, lab.value) == ("50912", ">", 1.9)


def test_out_of_range_bmi_is_skipped_and_counted(contents):
    assert [visit.bmi for visit in contents.journeys["1"].visits] == [None, 31.5, None]
    assert contents.set_aside["BMIs outside 5 to 200"] == 1


def test_died_disposition_is_excluded_and_fatal_stay_ends_in_death(contents):
    assert "died" not in contents.journeys["1"].model_dump_json().lower()
    assert contents.build_record("1").cut_at(parse_instant("2150-03-09T00:00")).is_dead


def test_death_on_day_of_live_discharge_is_after_the_stay(contents):
    assert not contents.build_record("2").cut_at(parse_instant("2120-06-04T10:00")).is_dead


def test_reads_birth_year_follow_up_and_planned_admissions(contents):
    journey = contents.journeys["2"]
    assert (journey.birth_date, str(journey.observed_until.death)) == (2080, "2121-06-04")
    assert [visit.planned for visit in contents.journeys["1"].visits[:2]] == [False, True]


def test_invalid_row_error_includes_file_and_row(tmp_path):
    labs = TABLES["hosp/labevents.csv"].replace("2150-01-10 10:05:00", "2150-13-10 10:05:00")
    with pytest.raises(InputError, match=r"labevents\.csv, row 2: time: .*real date"):
        list(open_source(str(write_files(tmp_path, TABLES | {"hosp/labevents.csv": labs}))))
