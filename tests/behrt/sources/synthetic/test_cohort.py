from behrt.sources.synthetic import SyntheticSource
from behrt.sources.synthetic.parameters import PARAMETERS
from behrt.terminology.codes import make_code_key
from benchmarks.synthetic import evaluate_scorer
from tests.journeys import load_demo_tokenizer
from training.data.icd_catalog import load_procedure_descriptions


def test_every_code_is_in_the_icd_catalog():
    definitions = [*PARAMETERS["conditions"].values(), *PARAMETERS["causes"].values()]
    diagnoses = [code for definition in definitions for code in definition["codes"]]
    diagnoses += PARAMETERS["incidental"] + PARAMETERS["minor"] + PARAMETERS["check_up"]
    assert {make_code_key("diagnoses", None, code) for code in diagnoses} <= {
        *load_demo_tokenizer().catalog.keys
    }
    procedures = {
        f"icd10pcs:{code}"
        for definition in definitions
        for code in definition.get("procedures", ())
    }
    assert procedures <= load_procedure_descriptions().keys()


def test_smaller_cohort_is_prefix_of_larger_cohort():
    assert [*SyntheticSource(20)] == [*SyntheticSource(40)][:20] != [*SyntheticSource(20, seed=1)]


def test_the_demo_is_close_to_the_true_risks_of_the_common_outcomes(demo):
    """The tolerances allow for the small sample. `benchmarks.synthetic` checks every task."""
    results = evaluate_scorer(demo, patients=1500, runs=100, seed=3)
    for task in ("mortality", "length_of_stay", "readmission"):
        result = results[task]
        assert result.true_risk_auroc - 0.04 < result.model_auroc > result.age_and_sex_auroc + 0.05
        assert 0.75 < result.slope < 1.25
        assert 0.8 < result.predicted_to_observed < 1.2
