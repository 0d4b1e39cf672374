"""Outcome labels and cohort membership: leakage, censoring, transfers and competing events."""

import numpy as np
import pytest

from behrt.modeling.hazards import HazardLayout
from behrt.tasks.labels import ObservedOutcome
from behrt.tasks.prediction_times import sample_prediction_times
from tests.journeys import (
    TASKS,
    build_record,
    load_demo_tokenizer,
    make_patient,
    make_visit,
    observe_outcome,
    parse_instant,
)

FIRST_STAY = make_visit("2020-01-10T08:00", "2020-01-14T10:00", "J18.9")
DISCHARGE = FIRST_STAY["end"]


def test_discharge_codes_are_excluded_from_admission_inputs():
    def encode_at_admission(*codes):
        timeline = build_record(make_patient(FIRST_STAY | {"diagnoses": list(codes)})).cut_at(
            parse_instant(FIRST_STAY["start"])
        )
        return [array.tobytes() for array in load_demo_tokenizer().encode(timeline)[:2]]

    assert encode_at_admission("R65.21", "Z51.5") == encode_at_admission()


def test_stays_are_ordered_by_time_and_readmission_counts_from_discharge():
    long_stay = make_visit("2020-01-01", "2020-02-10")
    document = make_patient(make_visit("2020-03-01T23:59:59", "2020-03-04"), long_stay)
    assert observe_outcome("readmission", document, "2020-02-10") == ObservedOutcome(0, 20, True)


@pytest.mark.parametrize("start", ["2020-01-14T10:01", "2020-01-14T10:14"])
def test_transfer_is_merged_into_the_same_stay(start):
    document = make_patient(FIRST_STAY, make_visit(start, "2020-01-20T08:00"))
    assert not observe_outcome("readmission", document, "2020-01-11").has_event
    assert observe_outcome("length_of_stay", document, FIRST_STAY["start"]) == ObservedOutcome(
        0, 10, True
    )
    assert parse_instant(DISCHARGE) not in sample_prediction_times(build_record(document), [])


def test_inputs_are_merged_after_the_cut():
    document = make_patient(FIRST_STAY, make_visit("2020-01-14T10:14", "2020-01-20T08:00"))
    assert build_record(document).cut_at(parse_instant(DISCHARGE)).phase == "discharge"


def test_admission_hours_after_discharge_is_a_readmission():
    document = make_patient(FIRST_STAY, make_visit("2020-01-14T16:00", "2020-01-20"))
    assert observe_outcome("readmission", document, DISCHARGE) == ObservedOutcome(0, 0.25, True)


def test_planned_admission_is_not_a_readmission():
    document = make_patient(FIRST_STAY, make_visit("2020-01-20", "2020-01-22", planned=True))
    assert not observe_outcome("readmission", document, DISCHARGE).has_event


@pytest.mark.parametrize(
    ("start", "is_within_horizon"), [("2020-02-13", True), ("2020-02-14", False)]
)
def test_horizon_includes_its_last_day(start, is_within_horizon):
    document = make_patient(make_visit("2020-01-10", "2020-01-14"), make_visit(start, "2020-02-20"))
    assert (
        observe_outcome("readmission", document, "2020-01-14").end_days <= 30
    ) == is_within_horizon


def test_the_last_stay_is_a_negative_if_follow_up_covers_the_window():
    observed = observe_outcome(
        "readmission", make_patient(FIRST_STAY, observed_until="2020-03-14T10:00"), DISCHARGE
    )
    assert observed == ObservedOutcome(0, 60, False)


def test_follow_up_that_ends_early_is_censored():
    observed = observe_outcome(
        "readmission", make_patient(FIRST_STAY, observed_until="2020-01-24T22:00"), DISCHARGE
    )
    exposure, event_indicators = HazardLayout(
        {"readmission": TASKS["readmission"]}
    ).compute_exposure(*(np.array([value]) for value in observed))
    assert exposure.tolist() == [1, 0.5, 0]
    assert not event_indicators.any()


def test_deaths_and_visits_have_separate_follow_up():
    observed_until = {"death": "2020-04-23T10:00", "visits": DISCHARGE}
    document = make_patient(FIRST_STAY, observed_until=observed_until)
    assert observe_outcome("mortality", document, DISCHARGE) == ObservedOutcome(0, 100, False)
    assert observe_outcome("readmission", document, DISCHARGE) is None


def test_event_after_follow_up_is_censored():
    document = make_patient(FIRST_STAY, observed_until="2020-01-24T10:00", death_date="2020-06-01")
    assert observe_outcome("mortality", document, DISCHARGE) == ObservedOutcome(0, 10, False)


@pytest.mark.parametrize("task", ["readmission", "onset_depression"])
def test_dead_patient_stays_at_risk_until_follow_up_would_have_ended(task):
    document = make_patient(FIRST_STAY, death_date="2020-01-16", observed_until="2020-01-24T10:00")
    assert observe_outcome(task, document, DISCHARGE) == ObservedOutcome(0, 10, False)


def test_follow_up_that_ends_at_death_does_not_censor_other_outcomes_there():
    document = make_patient(FIRST_STAY, death_date="2020-01-16", observed_until="2020-01-16")
    assert observe_outcome("onset_depression", document, DISCHARGE).end_days > 180


@pytest.mark.parametrize("later_visits", [[], [make_visit("2020-12-01", "2020-12-02")]])
@pytest.mark.parametrize(
    ("as_of", "expected_days"), [("2020-01-11T10:00", 368), ("2020-07-14T10:00", 183)]
)
def test_follow_up_from_the_last_visit_does_not_depend_on_a_return(
    later_visits, as_of, expected_days
):
    last_day = "2021-12-02" if later_visits else "2021-01-13"
    observed_until = {"death": last_day, "visits": last_day, "days_after_visit": 365}
    document = make_patient(FIRST_STAY, *later_visits, observed_until=observed_until)
    assert observe_outcome("mortality", document, as_of) == ObservedOutcome(0, expected_days, False)


@pytest.mark.parametrize(
    ("as_of", "expected"),
    [(DISCHARGE, (0, 10, False)), ("2020-02-01", None), ("2020-03-04T10:00", (0, 20, True))],
)
def test_follow_up_is_censored_where_an_observation_gap_starts(as_of, expected):
    document = make_patient(
        FIRST_STAY,
        make_visit("2020-03-01", "2020-03-04T10:00"),
        death_date="2020-03-24T10:00",
        observation_gaps=[{"start": "2020-01-24T10:00", "end": "2020-03-01"}],
    )
    assert observe_outcome("mortality", document, as_of) == expected


def test_historical_diagnosis_is_no_onset_and_nor_is_a_later_record_of_it():
    document = make_patient(
        FIRST_STAY,
        make_visit("2020-02-01", "2020-02-02", {"code": "I25.10", "historical": True}),
        make_visit("2020-03-01", "2020-03-02", "I25.10"),
    )
    assert not observe_outcome("onset_ischaemic_heart_disease", document, DISCHARGE).has_event


@pytest.mark.parametrize(
    ("end", "death"),
    [
        (DISCHARGE, "2020-01-14"),
        (DISCHARGE, "2020-01-14T10:20"),
        ("2020-01-14T00:00", "2020-01-14T11:00"),
    ],
)
def test_fatal_stay_has_no_discharge_prediction_or_readmission_label(end, death):
    document = make_patient(FIRST_STAY | {"end": end}, death_date=death)
    assert observe_outcome("mortality", document, end) == "the patient has died"
    assert observe_outcome("readmission", document, "2020-01-11") is None
    assert observe_outcome("hospital_mortality", document, "2020-01-11").has_event


def test_death_after_live_discharge_is_not_hospital_mortality():
    document = make_patient(FIRST_STAY, death_date="2020-01-15")
    assert not observe_outcome("hospital_mortality", document, "2020-01-11").has_event


def test_date_only_death_follows_same_day_admission():
    document = make_patient(
        make_visit("2020-01-10T08:00", "2020-01-10T20:00"), death_date="2020-01-10"
    )
    assert observe_outcome("mortality", document, "2020-01-10T08:00") == ObservedOutcome(
        0, 0.5, True
    )


def test_prevalent_disease_at_first_visit_is_not_an_onset():
    document = make_patient(FIRST_STAY | {"diagnoses": ["I25.10"]})
    task = "onset_ischaemic_heart_disease"
    assert observe_outcome(task, document, FIRST_STAY["start"]) == "no coded visit has ended yet"
    assert observe_outcome(task, document, DISCHARGE) == "I25 is already recorded"


@pytest.mark.parametrize(
    ("task", "icd9_code", "icd10_code"),
    [
        ("onset_ischaemic_heart_disease", "414.01", "I25.10"),
        ("onset_depression", "311", "F32.9"),
        ("onset_depression", "296.20", "F32.9"),
        ("onset_movement_disorder", "332.0", "G25.0"),
    ],
)
def test_onset_matches_codes_of_both_icd_revisions(task, icd9_code, icd10_code):
    def make_two_stay_patient(first_code, second_code):
        return make_patient(
            FIRST_STAY | {"diagnoses": [first_code]},
            make_visit("2020-03-01", "2020-03-04T10:00", second_code),
        )

    assert observe_outcome(task, make_two_stay_patient(icd9_code, icd10_code), DISCHARGE).endswith(
        "is already recorded"
    )
    assert observe_outcome(
        task, make_two_stay_patient("J18.9", icd9_code), DISCHARGE
    ) == ObservedOutcome(0, 50, True)


def test_recurrent_depression_excludes_the_onset_task():
    document = make_patient(FIRST_STAY | {"diagnoses": ["F33.1"]})
    assert (
        observe_outcome("onset_depression", document, DISCHARGE) == "F32 or F33 is already recorded"
    )


def test_the_cancer_clock_starts_at_the_first_diagnosis():
    second_stay = make_visit("2020-02-10", "2020-02-13T10:00", "C34.90")
    document = make_patient(
        FIRST_STAY | {"diagnoses": ["162.9"]}, second_stay, death_date="2020-04-23T10:00"
    )
    assert observe_outcome("cancer_mortality", document, second_stay["end"]) == ObservedOutcome(
        30, 100, True
    )
    assert "are over" in observe_outcome(
        "cancer_mortality", document | {"death_date": None}, "2020-08-01"
    )


def test_the_icu_clock_starts_at_icu_admission():
    document = make_patient(
        FIRST_STAY, make_visit("2020-01-11T08:00", "2020-01-13T08:00", type="icu")
    )
    assert observe_outcome("icu_length_of_stay", document, "2020-01-12T08:00") == ObservedOutcome(
        1, 2, True
    )
    assert (
        observe_outcome("icu_length_of_stay", document, "2020-01-13T09:00") == "no ICU stay is open"
    )


def test_length_of_stay_between_stays_refers_to_the_next_stay():
    assert observe_outcome("length_of_stay", make_patient(FIRST_STAY), DISCHARGE) is None
    document = make_patient(FIRST_STAY, make_visit("2020-05-10", "2020-05-12"))
    assert observe_outcome("length_of_stay", document, DISCHARGE) == ObservedOutcome(0, 2, True)


@pytest.mark.parametrize(
    "future_fields",
    [
        {"death_date": "2020-03-01"},
        {"visits": [FIRST_STAY, make_visit("2020-03-01", "2020-03-09")]},
    ],
)
def test_prediction_times_do_not_depend_on_later_data(future_fields):
    def sample_early_times(document):
        return [
            time
            for time in sample_prediction_times(build_record(document), TASKS.values())
            if time < parse_instant("2020-02-28")
        ]

    for patient_id in range(30):
        document = make_patient(FIRST_STAY, patient_id=patient_id)
        assert sample_early_times(document) == sample_early_times(document | future_fields)
