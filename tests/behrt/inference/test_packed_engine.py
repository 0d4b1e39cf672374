"""The packed graph and its engine, on a CPU."""

from pathlib import Path

import numpy as np
import pytest

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle
from behrt.inference import packed_engine
from behrt.inference.packed_engine import MAX_BATCH_JOURNEYS, create_packed_engine, pack_journey
from behrt.inference.precisions import load_engine
from behrt.inference.sample_timelines import generate_sample_timelines
from behrt.inference.session import OnnxSession
from behrt.tokenization.tokenizer import MAX_POSITIONS
from model_export.parity import generate_probe_inputs

FORMATS_DIRECTORY = Path(__file__).parents[2] / "formats"


@pytest.fixture(scope="module")
def bundle():
    return Bundle(DEMO_BUNDLE_PATH)


@pytest.fixture(scope="module")
def engine(bundle):
    return create_packed_engine(bundle, "fp32", "cpu", 0, 512)


@pytest.fixture(scope="module")
def journeys(bundle):
    return encode_sample_timelines(bundle, 100)


def encode_sample_timelines(bundle, count):
    return list(map(bundle.tokenizer.encode, generate_sample_timelines(bundle, count)))


def assert_packed_logits_match_exported_graph(bundle, precision="fp32", tolerance=1e-4):
    journeys = [*generate_probe_inputs(bundle), *encode_sample_timelines(bundle, 20)]
    packed_logits = create_packed_engine(bundle, precision, "cpu", 0, 384)(journeys)
    expected_logits = load_engine(bundle, "cpu", "fp32").engine(journeys)
    np.testing.assert_allclose(packed_logits, expected_logits, atol=tolerance)


@pytest.mark.parametrize(
    "directory", sorted(FORMATS_DIRECTORY.glob("*/bundle")), ids=lambda path: path.parent.name
)
def test_bundles_of_every_format_are_packed_without_another_export(directory):
    assert_packed_logits_match_exported_graph(Bundle(directory))


@pytest.mark.parametrize("architecture", ["dk-exbehrt", "dk-behrt", "behrt"])
def test_packed_graph_matches_with_and_without_hierarchy_and_knowledge(trained, architecture):
    assert_packed_logits_match_exported_graph(trained(architecture)[1])


def test_fp16_packed_graph_is_close_to_fp32(bundle):
    assert_packed_logits_match_exported_graph(bundle, "fp16", tolerance=0.02)


def test_other_journeys_change_only_the_rounding_of_logits(engine, journeys):
    unbatched_logits = [engine([journey])[0] for journey in journeys]
    np.testing.assert_allclose(engine(journeys), unbatched_logits, atol=1e-5)


def test_journey_that_produces_nan_does_not_affect_its_batch(engine, journeys):
    features = journeys[1].features.copy()
    features["weight"] = np.nan
    logits = engine([journeys[0], journeys[1]._replace(features=features), journeys[2]])
    assert np.isnan(logits[1]).all()
    np.testing.assert_allclose(logits[::2], engine(journeys[:3:2]), atol=1e-5)


def test_journey_with_more_features_than_any_listed_shape_is_scored(bundle, engine):
    journey = max(generate_probe_inputs(bundle), key=lambda probe: len(probe.positions))
    journey.features["last"][:200] = MAX_POSITIONS - 1
    journey.features["first"][:200] = 0
    assert pack_journey(journey).feature_count > 2**15
    expected_logits = load_engine(bundle, "cpu", "fp32").engine([journey])
    np.testing.assert_allclose(engine([journey]), expected_logits, atol=1e-4)


@pytest.mark.parametrize("queued_count", [1, 16, 128])
def test_padded_positions_are_under_one_and_a_half_times_the_real_ones(
    engine, journeys, queued_count
):
    packed_journeys = [pack_journey(journey) for journey in journeys * 3]
    padded_count = sum(
        engine.select_shape(batch).position_count
        for start in range(0, len(packed_journeys), queued_count)
        for batch in engine.split_batches(packed_journeys[start : start + queued_count])
    )
    assert 1 <= padded_count / sum(journey.position_count for journey in packed_journeys) < 1.5


def test_batches_preserve_order_and_respect_their_limits(bundle, engine, journeys):
    one_position = pack_journey(next(generate_probe_inputs(bundle)))
    packed_journeys = [one_position] * 100 + [pack_journey(journey) for journey in journeys]
    batches = list(engine.split_batches(packed_journeys))
    assert [journey for batch in batches for journey in batch] == packed_journeys
    assert max(map(len, batches)) == MAX_BATCH_JOURNEYS
    assert max(engine.select_shape(batch).position_count for batch in batches) == 512


def test_failed_capture_is_logged_and_scores_stay_correct(
    bundle, engine, journeys, monkeypatch, caplog
):
    def open_session(*arguments, use_cuda_graphs=False):
        if use_cuda_graphs:
            raise RuntimeError("operation not permitted when stream is capturing")
        return OnnxSession(*arguments)

    monkeypatch.setattr(packed_engine, "OnnxSession", open_session)
    fallback_engine = load_engine(bundle, "cpu", "fp32", batch_positions=512).engine
    assert "CUDA graph capture failed" in caplog.text
    np.testing.assert_array_equal(fallback_engine(journeys), engine(journeys))
