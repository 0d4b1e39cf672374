import math
import time

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients

from behrt.explain.explainer import Explainer
from behrt.explain.options import ExplanationOptions
from behrt.inference.scorer import Scorer
from behrt.schema.parsing import validate_journey
from behrt.tokenization.presets import ARCHITECTURES
from tests.journeys import generate_journeys, load_example, make_patient, make_visit


@pytest.fixture(scope="module")
def explainer(demo):
    return Explainer(demo.artifact)


def explain_document(scorer, explainer, document, *task_names, **keywords):
    timeline = scorer.build_timeline(validate_journey(document))
    prediction = scorer.score_timeline(timeline)
    options = ExplanationOptions(task_names or (*scorer.tasks,), attention=True)
    explainer.add_explanations(prediction, timeline, options, **keywords)
    return prediction


def compute_mortality_entries(scorer, explainer, document):
    prediction = explain_document(scorer, explainer, document, "mortality")
    return prediction["explanations"]["mortality"]["entries"]


def embed_example(scorer, explainer):
    timeline = scorer.build_timeline(validate_journey(load_example()))
    return explainer.gradients.embed_journey(explainer.trace_inputs(timeline))


def compute_log_odds(probability):
    return math.log(probability / (1 - probability))


def assert_completeness(prediction):
    """At each level, the attributions and the residual sum to the change in log-odds."""
    assert prediction["explanations"]
    for task_name, explanation in prediction["explanations"].items():
        log_odds = compute_log_odds(prediction["scores"][task_name]["probability"])
        expected_total = log_odds - compute_log_odds(explanation["baseline_probability"])
        entries, residual = explanation["entries"], explanation["residual"]
        for level in (entries, explanation["by_feature"].values(), explanation["by_visit"]):
            total = sum(item["attribution"] for item in level)
            assert total + residual == pytest.approx(expected_total, abs=1e-4)
        assert abs(residual) <= 0.02 * sum(abs(entry["attribution"]) for entry in entries) + 1e-4
        assert all(entry["magnitude"] >= abs(entry["attribution"]) for entry in entries)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_attributions_sum_to_the_score_and_attention_sums_to_one(trained, architecture):
    _, bundle = trained(architecture)
    prediction = explain_document(Scorer.from_bundle(bundle), Explainer(bundle), load_example())
    assert_completeness(prediction)
    attention = prediction["attention"]
    assert np.shape(attention["heads"]) == (bundle.card.size.heads, len(attention["slots"]))
    assert np.sum(attention["heads"], axis=1) == pytest.approx(1, abs=1e-4)


def test_attributions_sum_to_the_score_for_every_task(demo, explainer):
    explained_tasks = set()
    for document in generate_journeys(40):
        stays = (visit for visit in document["visits"] if visit["type"] in ("icu", "inpatient"))
        as_of = max((stay["start"] for stay in stays), default=document["visits"][-1]["start"])
        prediction = explain_document(demo, explainer, document | {"as_of": as_of})
        if prediction["explanations"]:
            assert_completeness(prediction)
            explained_tasks |= prediction["explanations"].keys()
    assert explained_tasks == demo.tasks.keys()


def test_truncated_journey_is_explained_by_its_remaining_visits(demo, explainer):
    visits = (
        make_visit(f"{year}-{month:02}-01", f"{year}-{month:02}-03", "I10", "E11.9", "I50.9")
        for year in range(2010, 2020)
        for month in range(1, 13)
    )
    prediction = explain_document(demo, explainer, make_patient(*visits), "mortality")
    assert_completeness(prediction)
    assert prediction["explanations"]["mortality"]["by_visit"][1]["path"] == "visits[35]"


def test_code_is_attributed_through_its_embedding_and_its_knowledge(trained):
    _, bundle = trained("dk-behrt")
    explainer = Explainer(bundle)
    journey = embed_example(Scorer.from_bundle(bundle), explainer)
    attributions = explainer.gradients.compute_attributions(journey, "mortality", 0).positions[1:]
    assert attributions[:, : bundle.card.size.width].any()
    assert attributions[:, bundle.card.size.width :].any()


def test_feature_attributions_match_captum_applied_to_each_feature(demo, explainer):
    gradients, journey = explainer.gradients, embed_example(demo, explainer)

    def evaluate_path(reference_fraction, feature_deltas):
        embeddings = journey.input_embeddings - reference_fraction * journey.code_deltas
        knowledge = journey.knowledge - reference_fraction * journey.knowledge_deltas
        return gradients.compute_log_odds(
            embeddings - journey.span_mask @ feature_deltas, knowledge, "mortality", 0
        )

    baselines = (torch.ones(4, 1, 1), journey.feature_deltas)
    inputs = tuple(map(torch.zeros_like, baselines))
    _, feature_attributions = IntegratedGradients(evaluate_path).attribute(inputs, baselines)
    expected = np.tensordot(gradients.references.weights, feature_attributions.numpy(), 1)
    actual = gradients.compute_attributions(journey, "mortality", 0, step_count=50).features
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_paths_follow_the_request_order_and_attributions_do_not(demo, explainer):
    reordered_document = load_example()
    reordered_document["visits"].reverse()
    reordered_document["visits"][1]["diagnoses"].reverse()
    entries = compute_mortality_entries(demo, explainer, load_example())
    reordered_entries = compute_mortality_entries(demo, explainer, reordered_document)

    assert [(entry["description"], entry["attribution"]) for entry in entries] == [
        (entry["description"], entry["attribution"]) for entry in reordered_entries
    ]
    top_entry, reordered_top_entry = entries[0], reordered_entries[0]
    assert top_entry["code"] == reordered_top_entry["code"] == "I50.23"
    assert top_entry["path"] == "visits[0].diagnoses[0]"
    assert reordered_top_entry["path"] == "visits[1].diagnoses[2]"
    assert "heart failure" in top_entry["description"]
    expected_paths = {"birth_date", "sex", "visits[0].bmi", "visits[0].smoking", "as_of"}
    assert expected_paths <= {entry["path"] for entry in entries}


def test_repeated_codes_form_one_entry_and_future_values_are_excluded(demo, explainer):
    labs = [
        {"code": "2160-0", "unit": "mg/dL", "value": value, "time": f"2020-01-{day}"}
        for value, day in ((3.0, 12), (1.0, 11), (9.0, 20))
    ]
    stay = make_visit("2020-01-10", "2020-01-14", "I10", labs=labs, medications=["one", "other"])
    entries = compute_mortality_entries(demo, explainer, make_patient(stay, as_of="2020-01-14"))
    by_feature = {entry["feature"]: entry for entry in entries}
    assert by_feature["labs"]["paths"] == ["visits[0].labs[0]", "visits[0].labs[1]"]
    assert by_feature["labs"]["value"] == 3
    assert by_feature["medications"]["code"] is None
    assert len(by_feature["medications"]["paths"]) == 2


def test_probability_of_one_has_no_explanation(demo, explainer):
    document = load_example() | {"as_of": "2026-05-26T16:00:00Z"}
    prediction = explain_document(demo, explainer, document)
    assert prediction["scores"]["length_of_stay"]["probability"] == 1
    assert "mortality" in prediction["explanations"]
    assert "length_of_stay" not in prediction["explanations"]


def test_expired_deadline_skips_explanations_and_keeps_scores(demo, explainer):
    prediction = explain_document(demo, explainer, load_example(), deadline=time.monotonic())
    assert prediction["explanations"] == {}
    assert prediction["scores"]["mortality"]["status"] == "ok"
