import pytest

from behrt.timestamps import DAY
from tests.journeys import build_record, make_patient, make_visit, parse_instant


def list_event_keys(document, as_of):
    return sorted(
        event.key for event in build_record(document).cut_at(parse_instant(as_of)).iter_events()
    )


def build_stays(*visits, **options):
    return build_record(make_patient(*visits), **options).full_timeline.stays


def test_entry_without_time_is_available_at_visit_end():
    document = make_patient(make_visit("2020-01-10", "2020-01-14", "I50.9"))
    assert list_event_keys(document, "2020-01-14T23:00Z") == []
    assert list_event_keys(document, "2020-01-14") == ["icd10cm:I509"]


def test_entry_of_open_visit_is_available_at_visit_start():
    assert list_event_keys(
        make_patient(make_visit("2020-01-10T08:00", None, "J18.9")), "2020-01-10T08:00"
    ) == ["icd10cm:J189"]


def test_post_discharge_result_is_unavailable_before_its_time():
    labs = [{"code": "2160-0", "time": "2020-01-20T10:00"}]
    document = make_patient(make_visit("2020-01-10", "2020-01-14", labs=labs))
    assert list_event_keys(document, "2020-01-19") == []
    assert build_record(document).last_time == parse_instant("2020-01-20T10:00")


def test_stay_is_open_when_as_of_precedes_its_end():
    timeline = build_record(make_patient(make_visit("2020-01-10", "2020-01-14"))).cut_at(
        parse_instant("2020-01-12")
    )
    assert timeline.open_stay
    assert timeline.phase == "during_stay"


def test_date_only_stay_duration_counts_nights():
    (stay,) = build_stays(make_visit("2020-01-10", "2020-01-14"))
    assert stay.end - stay.duration_start == 4 * DAY


def test_utc_offset_is_applied_and_defaults_to_zero():
    assert parse_instant("2020-01-10T03:00-05:00") == parse_instant("2020-01-10T08:00")


@pytest.mark.parametrize(
    ("end", "start", "expected_count"),
    [
        ("2020-01-14T10:00", "2020-01-13T10:00", 1),
        ("2020-01-14T10:00", "2020-01-14T11:00", 1),
        ("2020-01-14T10:00", "2020-01-14T11:01", 2),
        ("2020-01-14", "2020-01-14", 1),
        ("2020-01-14T10:00", "2020-01-14", 1),
        ("2020-01-14", "2020-01-15", 2),
        ("2020-01-14T23:30", "2020-01-15", 2),
    ],
)
def test_overlapping_or_adjacent_stays_are_merged(end, start, expected_count):
    assert (
        len(build_stays(make_visit("2020-01-10", end), make_visit(start, "2020-01-20")))
        == expected_count
    )


def test_truncated_record_does_not_reuse_the_cached_full_timeline():
    record = build_record(
        make_patient(make_visit("2020-01-10", "2020-01-14"), make_visit("2020-03-01", "2020-03-04"))
    )
    assert len(record.full_timeline.stays) == 2
    assert len(record.truncate_at(parse_instant("2020-02-01")).full_timeline.stays) == 1


def test_stay_gap_is_configurable():
    visits = (
        make_visit("2020-01-10", "2020-01-14T10:00"),
        make_visit("2020-01-14T13:00", "2020-01-20"),
    )
    assert len(build_stays(*visits, stay_gap_minutes=180)) == 1


def test_overlapping_icu_visit_is_merged_without_extending_the_stay():
    inpatient_visit = make_visit("2020-01-10T08:00", "2020-01-14T10:00")
    icu_visit = make_visit("2020-01-10T07:30", "2020-01-14T15:00", type="icu")
    (stay,) = build_stays(inpatient_visit, icu_visit)
    assert (stay.start, stay.end, len(stay.icu_stays)) == (
        parse_instant(inpatient_visit["start"]),
        parse_instant(inpatient_visit["end"]),
        1,
    )
    assert not build_record(make_patient(inpatient_visit, icu_visit)).cut_at(stay.end).open_icu


def test_standalone_icu_visit_forms_a_stay():
    timeline = build_record(make_patient(make_visit("2020-01-10T07:30", type="icu"))).full_timeline
    assert timeline.open_stay
    assert timeline.open_icu


def test_outpatient_visit_without_end_is_not_an_open_stay():
    assert not build_record(
        make_patient(make_visit("2020-01-10", type="outpatient"))
    ).full_timeline.open_stay


@pytest.mark.parametrize(
    ("other_codes", "key"),
    [([], "icd10cm:E8809"), (["428.0"], "icd9cm:E8809"), (["I50.9"], "icd10cm:E8809")],
)
def test_ambiguous_icd_code_takes_the_revision_of_its_visit(other_codes, key):
    assert key in list_event_keys(
        make_patient(make_visit("2020-01-10", "2020-01-14", "E8809", *other_codes)), "2020-02-01"
    )


def test_ambiguous_icd_code_ignores_codes_after_as_of():
    ambiguous_entry = {"code": "E8809", "time": "2020-01-10T09:00"}
    document = make_patient(make_visit("2020-01-10", "2020-01-14", ambiguous_entry, "428.0"))
    assert list_event_keys(document, "2020-01-11") == ["icd10cm:E8809"]


@pytest.mark.parametrize(
    ("birth_date", "is_child"),
    [("2002-06-02", True), ("2002-06-01", False), (2002, False), (2003, True)],
)
def test_patient_is_a_child_only_if_certainly_under_eighteen(birth_date, is_child):
    assert (
        build_record(
            make_patient(make_visit("2020-06-01", "2020-06-01"), birth_date=birth_date)
        ).full_timeline.is_child
        == is_child
    )
