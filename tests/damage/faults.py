"""The ways in which real exports differ from a clean one. Each function edits one patient."""

from dataclasses import replace
from datetime import date

_SI_UNITS = {
    "2524-7": ("mg/dL", 9.008),
    "2160-0": ("umol/L", 88.42),
    "1751-7": ("g/L", 10),
    "718-7": ("g/L", 10),
    "6690-2": ("K/uL", 1),
}


def convert_to_other_units(patient, random):
    for lab in patient.select_events("labs"):
        lab.unit, factor = _SI_UNITS[lab.code]
        lab.value *= factor


def add_comparators(patient, random):
    for lab in patient.select_events("labs"):
        lab.comparator = random.choice([">", "<="])


def add_doses_to_drug_names(patient, random):
    for drug in patient.select_events("medications"):
        drug.code = f"{drug.code.upper()} 20 MG Oral Tablet"


def use_who_codes(patient, random):
    who_codes = {"I63.9": "I64", "C25.9": "C25.9", "J18.9": "J18.9", "A41.9": "A41.9"}
    for diagnosis in patient.select_events("diagnoses"):
        if diagnosis.code in who_codes:
            diagnosis.code, diagnosis.system = who_codes[diagnosis.code], "icd10who"


def duplicate_events(patient, random):
    patient.events += map(replace, random.sample(patient.events, 4))


def set_placeholder_death_date(patient, random):
    patient.death_date = random.choice([date(9999, 12, 31), date(1900, 1, 1)])


def set_placeholder_end_of_open_stay(patient, random):
    if patient.visits[-1].is_open:
        patient.visits[-1].end = random.choice([date(9999, 12, 31), date(2099, 12, 31)])


def set_placeholder_diagnosis_times(patient, random):
    for diagnosis in patient.select_events("diagnoses"):
        diagnosis.time = date(1900, 1, 1)


def stamp_billing_codes_at_admission(patient, random):
    starts = {visit.visit_id: visit.start for visit in patient.visits}
    for diagnosis in patient.select_events("diagnoses"):
        diagnosis.time = starts.get(diagnosis.visit_id)


def respell_visit_ids(patient, random):
    pattern = random.choice(["{}.0", "00{}"])
    for event in patient.events:
        event.visit_id = event.visit_id and pattern.format(event.visit_id)


def pad_patient_id(patient, random):
    patient.event_patient_id = f"000{patient.patient_id}"


def remove_units(patient, random):
    for lab in patient.select_events("labs"):
        lab.unit = None


def use_an_unknown_unit(patient, random):
    random.choice(patient.select_events("labs")[-3:]).unit = "arb"


def make_a_value_implausible(patient, random):
    random.choice(patient.select_events("labs")[-3:]).value = random.choice([-1, 99_999])


def replace_a_value_with_text(patient, random):
    random.choice(patient.select_events("labs")[-3:]).text = random.choice(["critical", "see note"])


def remove_times_of_day(patient, random):
    for lab in patient.select_events("labs")[-3:]:
        lab.time = lab.time and date(lab.time.year, lab.time.month, lab.time.day)


def use_an_unknown_code_system(patient, random):
    for diagnosis in patient.select_events("diagnoses"):
        if diagnosis.code != "I10":
            diagnosis.code, diagnosis.system = str(random.randrange(10**8, 10**9)), "snomed"


def detach_diagnoses(patient, random):
    for diagnosis in patient.select_events("diagnoses")[-3:]:
        diagnosis.visit_id = None


def remove_an_old_stays_end(patient, random):
    patient.visits[0].end, patient.visits[0].is_open = None, random.random() < 0.5


def use_a_vendor_visit_type(patient, random):
    patient.visits[-1].has_vendor_type = True


def set_placeholder_birth_date(patient, random):
    patient.birth_date = date(1900, 1, 1)


LOSSLESS_FAULTS = [
    convert_to_other_units,
    add_comparators,
    add_doses_to_drug_names,
    use_who_codes,
    duplicate_events,
    set_placeholder_death_date,
    set_placeholder_end_of_open_stay,
    set_placeholder_diagnosis_times,
    stamp_billing_codes_at_admission,
]
"""The clean record can be recovered from these."""
LOSSY_FAULTS = [
    respell_visit_ids,
    pad_patient_id,
    remove_units,
    use_an_unknown_unit,
    make_a_value_implausible,
    replace_a_value_with_text,
    remove_times_of_day,
    use_an_unknown_code_system,
    detach_diagnoses,
    remove_an_old_stays_end,
    use_a_vendor_visit_type,
    set_placeholder_birth_date,
]
