"""The OMOP, MEDS and MIMIC cases, and variations of their kinds."""

import shutil
from datetime import datetime

import polars as pl
import pytest

from behrt.errors import InputError
from tests.journeys import CASES_DIRECTORY
from tests.rows import has_withholding_loss, list_intervals
from tests.sources import read_source, write_files


def read_case(name):
    return read_source(CASES_DIRECTORY / name)


def read_edited_case(directory, name, file_name, old_text, new_text, **extra_files):
    shutil.copytree(CASES_DIRECTORY / name, directory, dirs_exist_ok=True)
    path = directory / file_name
    path.write_text(path.read_text().replace(old_text, new_text))
    return read_source(write_files(directory, extra_files)).journeys["1"]


def read_meds_events(directory, *events):
    """Each event is a time, a code and optionally a visit id and an end."""
    rows = [
        {"subject_id": 1, "time": time and datetime.fromisoformat(time), "code": code}
        | dict(zip(("visit_id", "end"), extra, strict=False))
        for time, code, *extra in (("1950-01-02", "MEDS_BIRTH"), *events)
    ]
    pl.DataFrame(rows).write_parquet(directory / "data" / "0.parquet", mkdir=True)
    return read_source(directory).journeys["1"]


def list_types(journey):
    return [visit.type for visit in journey.visits]


@pytest.mark.parametrize("has_concept_table", [True, False])
def test_omop_billing_codes_in_other_tables_are_known_at_discharge(tmp_path, has_concept_table):
    ignore = None if has_concept_table else shutil.ignore_patterns("concept.csv")
    case = CASES_DIRECTORY / "omop/billing-code-in-observation"
    (visit,) = (
        read_source(shutil.copytree(case, tmp_path / "omop", ignore=ignore)).journeys["1"].visits
    )
    assert {(entry.code, entry.time) for entry in visit.diagnoses} == {
        ("Z66", None),
        ("Z51.5", None),
    }
    expected_procedures = [("99291", None)] * has_concept_table
    assert [(entry.code, entry.time) for entry in visit.procedures] == expected_procedures


@pytest.mark.parametrize("read_codes", ["G200.,900021", "G2000,900021", "77,0"])
def test_omop_source_values_that_resemble_icd_yield_to_standard_concepts(tmp_path, read_codes):
    journey = read_edited_case(
        tmp_path,
        "omop/source-value-lookalike",
        "condition_occurrence.csv",
        "G200.,900021",
        read_codes,
    )
    codes = [entry.code for entry in journey.visits[0].diagnoses]
    assert codes == ["38341003", "44054006", "195967001"]


@pytest.mark.parametrize(
    ("case", "expected_types"),
    [
        ("omop/float-concept-ids", ["inpatient", "inpatient"]),
        ("omop/inpatient-concepts", ["icu", "inpatient", "inpatient", "inpatient"]),
        ("meds/meds-etl-mimic", ["inpatient"]),
        ("meds/meds-etl-omop-visits", ["inpatient", "icu", "inpatient"]),
        ("meds/emergency-only", ["emergency"]),
    ],
)
def test_reads_visit_types(case, expected_types):
    assert list_types(read_case(case).journeys["1"]) == expected_types


@pytest.mark.parametrize(
    ("case", "expected_sex"),
    [("omop/float-concept-ids", "male"), ("meds/meds-etl-mimic", "female")],
)
def test_reads_sex(case, expected_sex):
    assert read_case(case).journeys["1"].sex == expected_sex


@pytest.mark.parametrize("concept_id", ["0", "123456"])
def test_unknown_omop_visit_concept_needs_the_layout(tmp_path, concept_id):
    edit = ("omop/still-patient", "visit_occurrence.csv", "9201", concept_id)
    with pytest.raises(InputError, match=rf"'{concept_id}'.*\[values.type\]"):
        read_edited_case(tmp_path, *edit)
    layout = {"layout.toml": f'values.type = {{ {concept_id} = "icu" }}'}
    assert list_types(read_edited_case(tmp_path, *edit, **layout)) == ["icu"]


def test_omop_visit_concept_is_typed_by_its_name(tmp_path):
    concepts = """concept_id,concept_name,domain_id,vocabulary_id,concept_code
        123456,Ambulatory Oncology Clinic / Center,Visit,NUCC,261QX0200X"""
    edit = ("omop/still-patient", "visit_occurrence.csv", "9201", "123456")
    journey = read_edited_case(tmp_path, *edit, **{"concept.csv": concepts})
    assert list_types(journey) == ["outpatient"]


@pytest.mark.parametrize("case", ["omop/still-patient", "omop/stay-without-end"])
def test_omop_stay_is_open(case):
    visit = read_case(case).journeys["1"].visits[-1]
    assert (visit.type, visit.end) == ("inpatient", None)


def test_omop_primary_status_operator_unit_and_vital_signs():
    (visit,) = read_case("omop/primary-operator-unit").journeys["1"].visits
    assert visit.diagnoses[0].primary
    assert [(lab.comparator, lab.value, lab.unit) for lab in visit.labs] == [("<", 0.01, "ng/mL")]
    assert [(entry.code, entry.value) for entry in visit.observations] == [("8867-4", 120)]


def test_omop_result_falls_back_to_its_source_value(tmp_path):
    measurements = """person_id,measurement_concept_id,measurement_date,value_source_value
        1,900031,2025-03-02,>50"""
    case = shutil.copytree(CASES_DIRECTORY / "omop/primary-operator-unit", tmp_path / "omop")
    journey = read_source(write_files(case, {"measurement.csv": measurements})).journeys["1"]
    assert [(lab.comparator, lab.value) for lab in journey.visits[0].labs] == [(">", 50)]


def test_omop_gap_between_observation_periods_is_kept():
    (gap,) = read_case("omop/observation-gap").journeys["1"].observation_gaps
    assert (str(gap.start)[:10], str(gap.end)[:10]) == ("2015-03-20", "2024-01-01")


def test_omop_follow_up_is_each_patients_period_end():
    journeys = read_case("omop/period-ends-60-days-after-last-event").journeys
    ends = [str(journeys[patient_id].observed_until.death) for patient_id in ("1", "5")]
    assert ends == ["2020-05-04", "2020-11-20"]


def test_omop_death_must_fit_the_record():
    journeys = read_case("omop/activity-after-death").journeys
    assert str(journeys["1"].death_date) == "2023-05-09"
    assert [*map(has_withholding_loss, journeys.values())] == [False, True, False]


def test_omop_orphan_rows_are_counted():
    assert read_case("omop/orphan-rows").set_aside == {
        "deaths of no known patient": 1,
        "periods of no known patient": 1,
    }


def test_meds_lab_results_have_one_code_for_each_item():
    (visit,) = read_case("meds/mimic-etl-lab-results").journeys["1"].visits
    labs = [(lab.code, lab.value, lab.unit) for lab in visit.labs]
    assert labs == [("50912", 4.5, "mg/dL"), ("50813", 9, "mmol/L")]


def test_meds_etl_transfers_give_icu_stays_and_death_is_no_input(tmp_path):
    journey = read_meds_events(
        tmp_path,
        ("2020-03-01 09:00", "MIMIC_IV_Admission/URGENT", 7, "2020-03-06 15:00"),
        ("2020-03-02 10:00", "MIMIC_IV_Transfer/Medical Intensive Care Unit (MICU)", 7),
        ("2020-03-04 11:00", "MIMIC_IV_Transfer/Medicine", 7),
        ("2020-03-06 15:00", "MIMIC_IV_Discharge_Location/DIED", 7),
    )
    assert list_intervals(journey)[1] == ("2020-03-02T10:00", "2020-03-04T11:00")
    assert journey.death_date == journey.visits[0].end
    assert "DIED" not in journey.model_dump_json()


def test_omop_meds_start_and_end_events_are_paired(tmp_path):
    journey = read_meds_events(
        tmp_path,
        ("2020-03-01 09:00", "Visit//IP//start", 7),
        ("2020-03-02 10:00", "VISIT_DETAIL//Visit//OMOP4822460//start", 7),
        ("2020-03-04 11:00", "VISIT_DETAIL//Visit//OMOP4822460//end", 7),
        ("2020-03-06 15:00", "Visit//IP//end", 7),
        (None, "RACE//UNKNOWN"),
    )
    assert sorted(list_intervals(journey)) == [
        ("2020-03-01T09:00", "2020-03-06T15:00"),
        ("2020-03-02T10:00", "2020-03-04T11:00"),
    ]
    assert journey.set_aside == []


def test_meds_admission_with_no_discharge_does_not_absorb_the_next(tmp_path):
    journey = read_meds_events(
        tmp_path,
        ("2019-03-01 09:00", "HOSPITAL_ADMISSION"),
        ("2020-03-01 09:00", "HOSPITAL_ADMISSION"),
        ("2020-03-06 15:00", "HOSPITAL_DISCHARGE"),
    )
    assert list_intervals(journey) == [
        ("2019-03-01T09:00", "2019-03-01"),
        ("2020-03-01T09:00", "2020-03-06T15:00"),
    ]


def test_unknown_meds_visit_code_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"'XY'.*\[values.type\]"):
        read_meds_events(tmp_path, ("2020-03-01 09:00", "Visit/XY"))


def test_mimic_stay_ends_at_death():
    journeys = read_case("mimic/organ-donor-account").journeys
    assert list_intervals(journeys["1"]) == [("2150-03-01T08:00", "2150-03-05T10:00")]
    assert all(journey.death_date == journey.visits[0].end for journey in journeys.values())


@pytest.mark.parametrize("concept_id", ["8892", "32760", "38004284", "38004515"])
def test_omop_hospital_concept_is_a_stay(tmp_path, concept_id):
    case, file_name = "omop/still-patient", "visit_occurrence.csv"
    journey = read_edited_case(tmp_path, case, file_name, "9201", concept_id)
    assert list_types(journey) == ["inpatient"]


@pytest.mark.parametrize(
    ("start_code", "end_code", "expected_type"),
    [
        ("ADMISSION//CARDIAC", "DISCHARGE", "inpatient"),
        ("UNIT_ADMISSION//MICU", "UNIT_DISCHARGE//Floor", "icu"),
        ("VISIT//Visit//IP//start", "VISIT//Visit//IP//end", "inpatient"),
    ],
)
def test_meds_admission_synonym_starts_a_stay(tmp_path, start_code, end_code, expected_type):
    start, end = "2025-03-01T09:00", "2025-03-06T15:00"
    journey = read_meds_events(tmp_path, (start, start_code), (end, end_code))
    assert (list_types(journey), list_intervals(journey)) == ([expected_type], [(start, end)])


@pytest.mark.parametrize(
    ("code", "kind", "expected_entry"),
    [
        ("LAB//LOINC//2160-0//umol/L", "labs", ("loinc", "2160-0", "umol/L")),
        ("LAB//RESULT//LOINC//2160-0", "labs", ("loinc", "2160-0", None)),
        ("DIAGNOSIS//ICD10CM//I50.23", "diagnoses", ("icd10cm", "I50.23", None)),
        ("DIAGNOSIS//SNOMED//42343007", "diagnoses", ("snomed", "42343007", None)),
        ("ICD10CM:I50.23", "diagnoses", ("icd10cm", "I50.23", None)),
    ],
)
def test_meds_vocabulary_segment_is_the_system(tmp_path, code, kind, expected_entry):
    (entry,) = getattr(read_meds_events(tmp_path, ("2025-03-01T09:00", code)).visits[0], kind)
    assert (entry.system, entry.code, entry.unit) == expected_entry


def test_meds_demographic_code_gives_the_sex(tmp_path):
    events = (None, "DEMO//SEX//M"), ("2025-03-01T09:00", "ICD10CM/I10")
    assert read_meds_events(tmp_path, *events).sex == "male"
