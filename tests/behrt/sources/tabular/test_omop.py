import pytest

from tests.journeys import parse_instant
from tests.sources import read_source, write_files

PERSON_ID = "-7391666713304457659"
TABLES = {
    "PERSON.csv": f"""person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth
        {PERSON_ID},8532,1950,3,4""",
    "visit_occurrence.csv": f"""visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_start_datetime,visit_end_date,visit_end_datetime,discharged_to_concept_id
        1,{PERSON_ID},9201,2020-01-10,2020-01-10 08:00:00,2020-01-14,2020-01-14 00:00:00,8536
        2,{PERSON_ID},9202,2020-02-01,,2020-02-01,,
        3,{PERSON_ID},262,2020-03-01,,2020-03-05,2020-03-05 04:00:00,4216643""",
    "visit_detail.csv": f"""person_id,visit_detail_concept_id,visit_detail_start_date,visit_detail_end_date
        {PERSON_ID},32037,2020-01-11,2020-01-12
        {PERSON_ID},9201,2020-01-12,2020-01-14""",
    "condition_occurrence.csv": f"""person_id,condition_concept_id,condition_start_date,visit_occurrence_id,condition_source_value,condition_source_concept_id
        {PERSON_ID},319835,2020-01-10,1,"0389   ",0
        {PERSON_ID},319835,2020-01-10,1,CHF,0
        {PERSON_ID},201826,2020-02-01,,sugar,35206882""",
    "measurement.csv": f"""person_id,measurement_concept_id,measurement_date,measurement_datetime,visit_occurrence_id,value_as_number,unit_source_value
        {PERSON_ID},3016723,2020-01-10,2020-01-10 11:00:00,1,1.9,mg/dL
        {PERSON_ID},3016723,2020-01-12,2020-01-12 00:00:00,1,2.4,mg/dL
        {PERSON_ID},3038553,2020-02-01,,2,31.5,""",
    "observation_period.csv": f"""person_id,observation_period_end_date
        {PERSON_ID},2020-06-30""",
}
CONCEPTS = """concept_id\tconcept_name\tdomain_id\tvocabulary_id\tconcept_code
    319835\t"Congestive" heart failure\tCondition\tSNOMED\t42343007
    35206882\tType 2 diabetes\tCondition\tICD10CM\tE11.9
    3016723\tCreatinine\tMeasurement\tLOINC\t2160-0"""


def get_available_keys(contents, time):
    return {
        event.key
        for event in contents.build_record(PERSON_ID).cut_at(parse_instant(time)).iter_events()
        if event.key
    }


@pytest.mark.parametrize("discharge", ["discharged_to", "discharge_to"], ids=["5.4", "5.3"])
def test_reads_visits_deaths_and_follow_up(tmp_path, discharge):
    contents = read_source(
        write_files(
            tmp_path,
            {name: text.replace("discharged_to", discharge) for name, text in TABLES.items()},
        )
    )
    journey = contents.journeys[PERSON_ID]
    assert [visit.type for visit in journey.visits] == [
        "inpatient",
        "outpatient",
        "inpatient",
        "icu",
    ]
    assert (journey.sex, str(journey.birth_date), journey.visits[1].bmi) == (
        "female",
        "1950-03-04",
        31.5,
    )
    assert (journey.death_date, str(journey.observed_until.visits)) == (
        journey.visits[2].end,
        "2020-06-30",
    )


def test_diagnoses_are_available_at_discharge_and_midnight_is_date_only(tmp_path):
    contents = read_source(write_files(tmp_path, TABLES))
    assert get_available_keys(contents, "2020-01-14T12:00") == {"omop:3016723"}
    assert get_available_keys(contents, "2020-01-14") == {
        "omop:3016723",
        "icd9cm:0389",
        "omop:319835",
    }
    assert [
        *contents.build_record(PERSON_ID).cut_at(parse_instant("2020-01-12T12:00")).iter_events()
    ][-1].value == 1.9


def test_concept_table_resolves_code_systems(tmp_path):
    contents = read_source(write_files(tmp_path, TABLES | {"CONCEPT.csv": CONCEPTS}))
    assert get_available_keys(contents, "2020-02-01") == {
        "loinc:2160-0",
        "icd9cm:0389",
        "snomed:42343007",
        "icd10cm:E119",
    }
