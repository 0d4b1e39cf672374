"""Text results, and the kind and time of billing codes."""

import pytest

from behrt.schema.journey import ENTRY_KINDS
from behrt.sources.normalization.rows import EventRow
from tests.journeys import CASES_DIRECTORY
from tests.rows import LATEST_STAY, assemble_journey, make_diagnosis, make_lab
from tests.sources import read_source

ADMISSION, THIRD_DAY = LATEST_STAY.start, "2026-05-16T09:00"


@pytest.mark.parametrize(
    ("text", "expected_result"),
    [
        (">7.5", (">", 7.5, None)),
        ("≤ .01", ("<=", 0.01, None)),
        ("\uff1e15", (">", 15, None)),
        ("less than 2", ("<", 2, None)),
        ("3.4 H", (None, 3.4, None)),
        ("-3,4 (LL)", (None, -3.4, None)),
        ("H 7.5", (None, 7.5, None)),
        ("↑7.5", (None, 7.5, None)),
        ("GT 15", (">", 15, None)),
        ("7.5 H (0.5-2.2)", (None, 7.5, None)),
        ("12*", (None, 12, None)),
        (">10,000 critical", (">", 10_000, None)),
        ("4.5 mmol/L H", (None, 4.5, "mmol/L")),
    ],
)
def test_numeric_text_gives_its_number(text, expected_result):
    (lab,) = assemble_journey(events=[make_lab(text=text)]).visits[0].labs
    assert (lab.code, (lab.comparator, lab.value, lab.unit)) == ("2524-7", expected_result)


@pytest.mark.parametrize("text", ["positive", "2+", "1:160", "0-2", "120/80", ">1,234", "1.2.3"])
def test_other_text_joins_its_code(text):
    (lab,) = assemble_journey(events=[make_lab(text=text)]).visits[0].labs
    assert (lab.code, lab.value) == (f"2524-7={text}", None)


@pytest.mark.parametrize(
    ("case", "patient_id", "expected_labs"),
    [
        ("comparator-values", "101", [("2524-7", ">", 7.5), ("2160-0", None, 3.4)]),
        ("text-values", "102", [("600-7=negative", None, None), ("6598-7", "<", 0.01)]),
    ],
)
def test_case_keeps_its_results(case, patient_id, expected_labs):
    visit = read_source(CASES_DIRECTORY / "tables" / case).journeys[patient_id].visits[-1]
    assert [(lab.code, lab.comparator, lab.value) for lab in visit.labs] == expected_labs


@pytest.mark.parametrize(
    ("kind", "system", "code", "value", "expected_kind"),
    [
        ("observations", "ICD-10-CM", "Z66", None, "diagnoses"),
        ("procedures", "icd10cm", "Z51.5", None, "diagnoses"),
        ("procedures", "icd9", "V66.7", None, "diagnoses"),
        ("procedures", "icd9", "96.71", None, "procedures"),
        ("procedures", "icd10", "B211YZZ", None, "procedures"),
        ("diagnoses", "icd10pcs", "5A09357", None, "procedures"),
        ("observations", "cpt", "99291", None, "procedures"),
        ("labs", "cpt", "83605", 4.5, "labs"),
    ],
)
def test_kind_follows_the_code_system(kind, system, code, value, expected_kind):
    (visit,) = assemble_journey(events=[EventRow(0, "9", kind, code, system, value)]).visits
    assert [name for name in ENTRY_KINDS if getattr(visit, name)] == [expected_kind]


def list_timed_flags(times, stay=LATEST_STAY, system=None, **options):
    events = [
        make_diagnosis(f"I5{index}", time=time, system=system) for index, time in enumerate(times)
    ]
    (visit,) = assemble_journey([stay], events, **options).visits
    return [entry.time is not None for entry in visit.diagnoses]


@pytest.mark.parametrize("time", [ADMISSION, "2026-05-14", "2026-05-14T00:00", "2026-05-14T11:20"])
def test_billing_codes_stamped_at_admission_are_known_at_discharge(time):
    assert list_timed_flags([time, time]) == [False, False]


def test_one_later_code_does_not_vouch_for_many_stamped_at_admission():
    assert list_timed_flags([ADMISSION] * 5 + [THIRD_DAY]) == [False] * 5 + [True]


@pytest.mark.parametrize(
    "options",
    [
        {"times": [ADMISSION, THIRD_DAY]},
        {"times": [ADMISSION, None]},
        {"times": [ADMISSION], "stay": LATEST_STAY._replace(end=None)},
        {"times": [ADMISSION], "system": "snomed"},
        {"times": [ADMISSION], "layout": {"billing_times": "recorded"}},
    ],
)
def test_admitting_diagnosis_keeps_its_time(options):
    assert list_timed_flags(**options)[0]


def test_layout_can_put_every_billing_code_at_discharge():
    layout = {"billing_times": "discharge"}
    assert list_timed_flags([ADMISSION, THIRD_DAY], layout=layout) == [False, False]


def test_code_of_an_open_stay_is_not_known_before_its_date():
    stay, diagnosis = LATEST_STAY._replace(end=None), make_diagnosis(occurred_at="2026-05-16")
    assert str(assemble_journey([stay], [diagnosis]).visits[0].diagnoses[0].time) == "2026-05-16"
