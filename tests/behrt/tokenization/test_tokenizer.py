import pytest

from behrt.tasks.prediction_times import sample_prediction_times
from behrt.tokenization.tokenizer import MAX_POSITIONS
from behrt.tokenization.vocabulary import CLS, NO_DIAGNOSIS, UNKNOWN_DIAGNOSIS
from tests.journeys import (
    TASKS,
    build_record,
    generate_journeys,
    load_demo_tokenizer,
    make_patient,
    make_visit,
)

DIAGNOSES = ["I10", "E11.9", "J44.9"]
PROCEDURES = ["02HV33Z", "5A1945Z", "5A09357", "027034Z", "0DJ08ZZ"]


def encode_visits(*visits):
    return load_demo_tokenizer().encode(build_record(make_patient(*visits)).full_timeline)


def select_features(encoded, prefix):
    """Return the features whose token name starts with `prefix`."""
    tokens = load_demo_tokenizer().vocabulary.tokens
    features = ((tokens[token], *fields) for token, *fields in encoded.features.tolist())
    return [feature for feature in features if feature[0].startswith(prefix)]


def encode_creatinine(*values, unit="mg/dL"):
    labs = [
        {"code": "2160-0", "value": value, "unit": unit, "time": f"2020-01-1{day}"}
        for day, value in enumerate(values)
    ]
    features = select_features(
        encode_visits(make_visit("2020-01-10", "2020-01-19", labs=labs)), "labs"
    )
    return {name.split("\t")[-1]: weight for name, weight, _, _ in features}


@pytest.mark.parametrize(
    ("procedure_count", "expected_positions"),
    [(3, [1, 2, 3]), (1, [1]), (5, [1, 1, 2, 2, 3])],
    ids=["as many as diagnoses", "fewer, so padded", "more, so wrapped"],
)
def test_procedures_wrap_over_diagnosis_positions_as_in_exbehrt(
    procedure_count, expected_positions
):
    encoded = encode_visits(
        make_visit("2020-01-10", "2020-01-14", *DIAGNOSES, procedures=PROCEDURES[:procedure_count])
    )
    assert len(encoded.positions) == 1 + len(DIAGNOSES)
    features = select_features(encoded, "procedures")
    assert sorted(first for _, _, first, _ in features) == expected_positions
    assert all(first == last for _, _, first, last in features)


@pytest.mark.parametrize("family", ["age", "bmi", "smoking", "sex", "segment", "position"])
def test_context_is_added_to_every_position_of_its_visit(family):
    encoded = encode_visits(
        make_visit("2020-01-10", "2020-01-14", *DIAGNOSES, bmi=31.0, smoking="former")
    )
    weights = [
        weight for _, weight, *span in select_features(encoded, f"{family}\t") if span == [1, 3]
    ]
    assert sum(weights) == pytest.approx(1)


def test_visit_without_diagnoses_has_one_position():
    encoded = encode_visits(make_visit("2020-01-10", type="outpatient", medications=["furosemide"]))
    assert encoded.positions["token"].tolist() == [CLS, NO_DIAGNOSIS]
    assert select_features(encoded, "medications")


def test_unknown_code_maps_to_the_unknown_token():
    encoded = encode_visits(
        make_visit("2020-01-10", "2020-01-14", "no such code", medications=["nor this"])
    )
    assert encoded.positions["token"].tolist() == [CLS, UNKNOWN_DIAGNOSIS]
    assert select_features(encoded, "unknown_medications")


def test_untrained_code_keeps_its_knowledge_row_and_uses_an_ancestor_token():
    tokenizer = load_demo_tokenizer()
    token, row = tokenizer.lookup_diagnosis("icd10cm:I50814")
    assert tokenizer.vocabulary.tokens[token] == "diagnoses\ticd10cm:I50"
    assert tokenizer.catalog.keys[row - 1] == "icd10cm:I50814"


def test_value_weights_the_direction_embeddings_of_its_code():
    assert encode_creatinine(4.0)["high"] > encode_creatinine(2.0)["high"] > 0
    assert encode_creatinine(0.4)["low"] > 0


def test_latest_value_and_trend_are_encoded():
    rising, falling = encode_creatinine(1.0, 2.0, 3.0), encode_creatinine(3.0, 2.0, 1.0)
    assert rising["high"] == encode_creatinine(3.0)["high"]
    assert rising["trend"] == -falling["trend"] > 0


def test_value_in_unknown_unit_is_ignored():
    assert encode_creatinine(180.0, unit="furlongs") == {"loinc:2160-0": 1}


def test_truncation_keeps_the_newest_visit_and_the_demographics():
    old_visits = [
        make_visit(f"{1960 + month // 12}-{month % 12 + 1:02}-01", None, "I10", type="outpatient")
        for month in range(400)
    ]
    encoded = encode_visits(make_visit("2020-01-10", "2020-01-14", "A41.9"), *old_visits)
    assert encoded.truncated
    assert len(encoded.positions) == MAX_POSITIONS
    assert (
        encoded.positions["token"][-1] == load_demo_tokenizer().lookup_diagnosis("icd10cm:A419")[0]
    )
    assert all(
        any(feature[2] == 0 for feature in select_features(encoded, family))
        for family in ("age", "sex")
    )


def test_block_cache_does_not_change_the_encoding():
    encode = load_demo_tokenizer().encode
    for record in map(build_record, generate_journeys(60)):
        cache = {}
        for timeline in map(record.cut_at, sample_prediction_times(record, TASKS.values())):
            cached, uncached = encode(timeline, cache), encode(timeline)
            assert (cached.positions.tolist(), cached.features.tolist()) == (
                uncached.positions.tolist(),
                uncached.features.tolist(),
            )
