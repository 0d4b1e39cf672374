"""Units in training: one scale for each lab, the site's unit map, and unreadable values."""

import pytest

from behrt.schema.parsing import validate_journey
from behrt.sources.code_tables import read_site_maps
from behrt.timeline.timeline import PatientRecord
from tests.journeys import (
    build_record,
    generate_labeled_cohort,
    make_patient,
    make_visit,
    write_jsonl,
)
from tests.training.data.cohorts import prepare_documents
from training.data.features import extract_features

FACTORS = {"mg/dL": 1, "umol/L": 88.4, "site units": 100}


def generate_cohort(units, seed=0):
    """Give the patients a creatinine of about 1 mg/dL, in each of `units` in turn."""
    documents = generate_labeled_cohort(120, seed)
    for index, document in enumerate(documents):
        unit, visit = units[index % len(units)], document["visits"][0]
        value = (0.8 + index % 5 / 10) * FACTORS[unit]
        visit["labs"] = [{"code": "2160-0", "value": value, "unit": unit, "time": visit["start"]}]
    return documents


def write_unit_map(path, factor):
    path.write_text(f"system,code,unit,to_unit,factor\nloinc,2160-0,site units,mg/dL,{factor}\n")
    return path


def read_site_value(catalog):
    lab = {"code": "2160-0", "value": 200, "unit": "site units"}
    journey = validate_journey(make_patient(make_visit("2020-01-10", "2020-01-14", labs=[lab])))
    return PatientRecord(journey, catalog).visits[0].events[0].value


@pytest.fixture(scope="module")
def checkpoint(finetune, tmp_path_factory):
    directory = tmp_path_factory.mktemp("units")
    documents = generate_cohort(["mg/dL", "mg/dL", "umol/L", "site units"])
    return finetune(
        write_jsonl(directory / "data.jsonl", documents),
        architecture="exbehrt",
        unit_map=write_unit_map(directory / "units.csv", 0.01),
    )


def test_lab_in_several_units_trains_one_scale(checkpoint):
    ((center, spread),) = checkpoint.tokenizer.vocabulary.scales.values()
    assert (center, spread) == pytest.approx((1, 0.15), abs=0.08)


def test_unit_map_is_stored_and_can_be_overridden(checkpoint, tmp_path):
    catalog = checkpoint.tokenizer.catalog
    override = read_site_maps(None, write_unit_map(tmp_path / "units.csv", 0.02))
    assert read_site_value(catalog) == pytest.approx(2)
    assert read_site_value(catalog.with_site_maps(override)) == pytest.approx(4)


@pytest.mark.parametrize(("factor", "expected_value"), [(None, 2), (0.02, 4)])
def test_finetuning_in_other_units_keeps_the_base_scale(
    checkpoint, tmp_path, factor, expected_value
):
    tokenizer = prepare_documents(
        generate_cohort(["umol/L", "site units"], seed=1),
        tmp_path,
        base_checkpoint=checkpoint,
        unit_map=factor and write_unit_map(tmp_path / "units.csv", factor),
    ).cohort.tokenizer
    assert tokenizer.vocabulary.scales == checkpoint.tokenizer.vocabulary.scales
    assert read_site_value(tokenizer.catalog) == pytest.approx(expected_value)


def test_teacher_features_flag_an_unreadable_value_and_do_not_use_it():
    labs = [{"code": "2160-0", "value": value, "unit": "mg/dL"} for value in (1.5, -1)]
    record = build_record(make_patient(make_visit("2020-01-10", "2020-01-14", labs=labs)))
    features = extract_features(record.full_timeline)
    assert {name.split()[-1]: value for name, value in features.items() if "2160-0 " in name} == {
        "last": 1.5,
        "unreadable": 1,
    }
