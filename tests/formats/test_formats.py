"""Checkpoints and bundles written by released versions load completely and keep their scores."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

from behrt.artifacts.artifact import FORMAT_VERSION, Bundle, Checkpoint
from behrt.artifacts.encoder_weights import dump_encoder_weights, load_encoder
from behrt.explain.explainer import Explainer
from behrt.explain.options import ExplanationOptions
from behrt.inference.precision_check import PRECISION_REPORTS_FILE, PrecisionReport
from behrt.inference.scorer import Scorer
from behrt.modeling.encoder import BehrtConfig
from behrt.schema.parsing import validate_journey
from tests.journeys import compute_scores

RELEASE_0_1 = Path(__file__).with_name("1")
RELEASE_0_3 = Path(__file__).with_name("1-release-0.3")
FIXTURE_DIRECTORIES = [RELEASE_0_1, RELEASE_0_3]
FP32_TOLERANCE = 2e-6
# An activation can round differently between CPU instruction sets. The fp32 scores are up to five
# times further than this from the int8 scores.
INT8_TOLERANCE = 1e-4


@pytest.fixture(params=FIXTURE_DIRECTORIES, ids=lambda directory: directory.name)
def directory(request):
    return request.param


@pytest.fixture(params=[Checkpoint, Bundle], ids=lambda artifact_class: artifact_class.kind)
def artifact(request, directory):
    return request.param(directory / request.param.kind)


def read_json(path):
    return json.loads(path.read_text())


def dump_loaded_fields(model):
    """Omit defaults, so that a stored key that no field reads is missing from the result."""
    return model.model_dump(mode="json", exclude_unset=True)


def assert_scores_match(scorer, directory, key="scores", tolerance=FP32_TOLERANCE):
    for case in read_json(directory / "scores.json"):
        scores = compute_scores(scorer, case["journey"])
        probabilities = {name: score.get("probability") for name, score in scores.items()}
        assert probabilities == pytest.approx(case[key], abs=tolerance)


def test_every_format_version_has_a_fixture():
    manifests = [read_json(path / "bundle/manifest.json") for path in FIXTURE_DIRECTORIES]
    assert {manifest["format"] for manifest in manifests} == set(range(1, FORMAT_VERSION + 1))


def test_card_loads_every_stored_field(artifact):
    assert dump_loaded_fields(artifact.card) == read_json(artifact.directory / "card.json")


def test_vocabulary_loads_every_stored_field(artifact):
    expected = read_json(artifact.directory / "vocabulary.json")
    assert dump_loaded_fields(artifact.tokenizer.vocabulary) == expected


@pytest.mark.parametrize("attribute", ["tasks", "calibration"])
def test_per_task_files_load_every_stored_field(artifact, attribute):
    models = getattr(artifact, attribute)
    actual = {name: dump_loaded_fields(model) for name, model in models.items()}
    assert actual == read_json(artifact.directory / f"{attribute}.json")


def test_config_loads_every_stored_field(artifact):
    expected = read_json(artifact.directory / "config.json")
    del expected["transformers_version"], expected["model_type"]
    # transformers keeps unknown keys as attributes, so only the declared fields are compared.
    field_names = inspect.get_annotations(BehrtConfig).keys() & expected.keys()
    config = load_encoder(artifact).config
    assert {name: getattr(config, name) for name in field_names} == expected


def test_weights_round_trip_under_their_stored_names(artifact):
    np.testing.assert_equal(dump_encoder_weights(load_encoder(artifact)), artifact.load_weights())


def test_precision_reports_round_trip_under_their_stored_keys():
    expected = read_json(RELEASE_0_3 / "bundle" / PRECISION_REPORTS_FILE)
    reports = {name: PrecisionReport.model_validate(report) for name, report in expected.items()}
    assert {name: report.model_dump() for name, report in reports.items()} == expected


def test_release_0_3_has_a_drift_baseline_and_token_frequencies():
    bundle = Bundle(RELEASE_0_3 / "bundle")
    assert bundle.card.usual.scores.keys() >= {"mortality", "readmission"}
    assert bundle.tokenizer.vocabulary.shares["age\t25"] == 0.025


def test_bundle_keeps_its_fp32_scores(directory):
    assert_scores_match(Scorer.from_bundle(Bundle(directory / "bundle"), "cpu", "fp32"), directory)


@pytest.mark.parametrize(
    ("fixture_directory", "key", "tolerance"),
    [(RELEASE_0_1, "scores", FP32_TOLERANCE), (RELEASE_0_3, "int8_scores", INT8_TOLERANCE)],
    ids=["fp32", "int8"],
)
def test_bundle_keeps_its_scores_at_the_default_cpu_precision(fixture_directory, key, tolerance):
    scorer = Scorer.from_bundle(Bundle(fixture_directory / "bundle"), "cpu")
    assert_scores_match(scorer, fixture_directory, key, tolerance)


def test_bundle_explains_its_scores(directory):
    bundle = Bundle(directory / "bundle")
    scorer = Scorer.from_bundle(bundle, "cpu", "fp32")
    journey = validate_journey(read_json(directory / "scores.json")[0]["journey"])
    timeline = scorer.build_timeline(journey)
    prediction = scorer.score_timeline(timeline)
    Explainer(bundle).add_explanations(prediction, timeline, ExplanationOptions(("mortality",)))
    explanation = prediction["explanations"]["mortality"]
    total_magnitude = sum(abs(entry["attribution"]) for entry in explanation["entries"])
    assert abs(explanation["residual"]) < 0.02 * total_magnitude


def test_checkpoint_keeps_its_scores(directory):
    checkpoint = Checkpoint(directory / "checkpoint")
    scorer = Scorer.from_inference_function(checkpoint, load_encoder(checkpoint).run_inference)
    assert_scores_match(scorer, directory)


def test_checkpoint_exports_with_the_same_scores(directory, bundled):
    bundle = bundled(Checkpoint(directory / "checkpoint"))
    assert_scores_match(Scorer.from_bundle(bundle, "cpu", "fp32"), directory)


def test_checkpoint_can_be_fine_tuned(directory, finetune):
    assert finetune("demo:100", base_checkpoint=directory / "checkpoint", language_model=None).tasks
