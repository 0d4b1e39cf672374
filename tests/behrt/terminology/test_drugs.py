import pytest

from behrt.terminology.drugs import normalize_drug_name
from behrt.terminology.tables import load_table

SPELLINGS = {
    "metoprolol": [
        "Metoprolol Tartrate 25 MG Oral Tablet",
        "24 HR metoprolol succinate 100 MG Extended Release Oral Tablet [Toprol]",
        "METOPROLOL TART 12.5MG TAB PO BID",
        "Toprol-XL",
        "Metoprolol25mg tablet, take 1 with food",
        "metoprolol (LOPRESSOR) tablet 25 mg",
    ],
    "albuterol": ["NDA020503 200 ACTUAT Albuterol 0.09 MG/ACTUAT Metered Dose Inhaler"],
    "warfarin": ["Warfarin Sodium 5 MG Oral Tablet", "Coumadin"],
    "vancomycin": ["vancomycin 1,250 mg in sodium chloride 0.9 % 250 mL IVPB"],
    "norepinephrine": ["Noradrenaline 4mg/250mL in D5W"],
    "enoxaparin": ["0.4 ML Enoxaparin sodium 100 MG/ML Prefilled Syringe"],
    "heparin": ["heparin sodium, porcine 5000 UNT/ML Injection", "heparin (porcine) 5,000 unit/mL"],
    "heparin flush": ["Heparin 10 units/mL lock flush"],
    "piperacillin-tazobactam": [
        "Piperacillin 4000 MG / tazobactam 500 MG Injection",
        "piperacillin sodium tazobactam sodium",
        "Zosyn 4.5 g",
        "PIPERACILLIN SOD-TAZOBACTAM SO 3.375 G IV SOLR",
    ],
    "carbidopa-levodopa": ["Levodopa/Carbidopa 100-25 mg"],
    "insulin glargine": ["Lantus SoloStar", "3 ML insulin glargine 100 UNT/ML Pen Injector"],
    "insulin regular": ["Insulin Regular Human (U-500)", "insulin, regular, human", "Humulin R"],
    "insulin lispro": ["Insulin (Lispro)", "insulin lispro (HumaLOG) U-100"],
    "potassium chloride": ["KCl 20 mEq", "Potassium Chl 40 mEq / 1000 mL D5 1/2 NS"],
    "sodium chloride": ["0.9% Sodium Chloride", "Sodium Chloride 0.9%  Flush"],
    "cyanocobalamin": ["Vitamin B-12 1000 mcg", "Vitamin B 12 5 MG/ML Injectable Solution"],
    "vitamin d": ["Vitamin D 25 mcg"],
    "fluorouracil": ["5-Fluorouracil", "5-FU"],
    "00093-7146-56": ["00093-7146-56"],
}


@pytest.mark.parametrize(
    ("name", "expected"), [(name, key) for key, names in SPELLINGS.items() for name in names]
)
def test_dose_form_route_salt_and_brand_are_ignored(name, expected):
    assert normalize_drug_name(name) == expected
    assert normalize_drug_name(expected) == expected


def test_different_drugs_stay_distinct():
    names = (
        "potassium chloride|sodium chloride|potassium phosphate|magnesium sulfate|magnesium oxide|"
        "magnesium-citrate|magnesium-chloride|calcium gluconate|calcium chloride|calcium acetate|"
        "ferrous sulfate|insulin|insulin glargine|insulin lispro|Humalog Mix 75/25|insulin nph|"
        "isosorbide mononitrate|isosorbide dinitrate|oxycodone|oxycodone-acetaminophen|Tylenol|"
        "Tylenol #3|vitamin b 6|vitamin b 12|amphotericin b|amphotericin b (liposomal)|"
        "interferon beta-1a|interferon beta-1b|dimethyl fumarate|dextrose 5%|"
        "dextrose 5% sodium chloride 0.9%|factor viii|factor ix|lisinopril|lisinopril/HCTZ"
    )
    normalized = [normalize_drug_name(name) for name in names.split("|")]
    assert len(set(normalized)) == len(normalized)


def test_every_synonym_normalizes_as_its_name():
    for name, synonyms in load_table("drugs")["synonyms"].items():
        assert set(map(normalize_drug_name, synonyms)) == {normalize_drug_name(name)}


def test_abbreviated_generic_name_gives_its_ingredient():
    assert normalize_drug_name("Insulin Glargine,Hum.Rec.Anlog") == "insulin glargine"
