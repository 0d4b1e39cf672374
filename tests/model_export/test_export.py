import numpy as np
import onnx
import pytest

from behrt.artifacts.artifact import FP32_GRAPH_FILE
from behrt.artifacts.encoder_weights import load_encoder
from behrt.errors import InputError
from behrt.inference.scorer import Scorer
from behrt.inference.session import OnnxSession
from behrt.tokenization.encoded import build_model_inputs, pad_journeys
from behrt.tokenization.presets import ARCHITECTURES
from behrt.tokenization.tokenizer import MAX_POSITIONS
from model_export.bundle import export_bundle
from model_export.graph import write_graph
from model_export.parity import generate_probe_inputs
from tests.journeys import (
    build_record,
    compute_scores,
    generate_journeys,
    load_example,
    make_patient,
    make_visit,
)
from tests.processes import ROOT


def open_fp32_session(bundle):
    return OnnxSession(bundle.directory / FP32_GRAPH_FILE, "cpu")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_graph_matches_the_checkpoint_unbatched_and_in_padded_batches(trained, architecture):
    checkpoint, bundle = trained(architecture)
    encoder, session = load_encoder(checkpoint), open_fp32_session(bundle)
    visits = (
        make_visit(f"{1960 + index // 6}-0{index % 6 + 1}-01", None, "I10", type="outpatient")
        for index in range(300)
    )
    documents = [make_patient(*visits), *generate_journeys(12, seed=5)]
    timelines = [build_record(document).full_timeline for document in documents]
    timelines.append(build_record(documents[0]).cut_at(-(10**15)))
    journeys = [bundle.tokenizer.encode(timeline) for timeline in timelines]
    assert len(journeys[0].positions) >= MAX_POSITIONS - 1
    assert len(journeys[-1].positions) == 1

    def compute_logits(model, batch):
        return model.run_inference(build_model_inputs(*pad_journeys(batch), bundle.knowledge))

    expected = np.concatenate([compute_logits(encoder, [journey]) for journey in journeys])
    unbatched = np.concatenate([compute_logits(session, [journey]) for journey in journeys])
    assert expected.std(axis=0).max() > 0.01
    for actual in (unbatched, compute_logits(session, journeys), compute_logits(encoder, journeys)):
        np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_layer_uses_fused_attention_with_a_bias(trained, architecture):
    _, bundle = trained(architecture)
    nodes = onnx.load(bundle.directory / FP32_GRAPH_FILE).graph.node
    attention_nodes = [
        node
        for node in nodes
        if (node.domain, node.op_type) == ("com.microsoft", "MultiHeadAttention")
    ]
    assert len(attention_nodes) == bundle.card.size.layers
    assert all(node.input[5] for node in attention_nodes)
    assert "Softmax" not in {node.op_type for node in nodes}


def test_knowledge_bias_changes_the_graph_output(trained):
    # In dk-behrt, knowledge reaches the output only through the attention bias.
    checkpoint, bundle = trained("dk-behrt")
    journey = [*generate_probe_inputs(bundle)][5]
    inputs = build_model_inputs(*pad_journeys([journey]), bundle.knowledge)
    ablated_inputs = inputs | {"knowledge": inputs["knowledge"] * 0}
    graph_difference, encoder_difference = (
        model.run_inference(inputs) - model.run_inference(ablated_inputs)
        for model in (open_fp32_session(bundle), load_encoder(checkpoint))
    )
    assert np.abs(graph_difference).max() > 1e-5
    np.testing.assert_allclose(graph_difference, encoder_difference, atol=2e-6)


def test_bundle_scores_match_checkpoint_scores(trained):
    checkpoint, bundle = trained()
    eager_scorer = Scorer.from_inference_function(
        checkpoint, load_encoder(checkpoint).run_inference
    )
    expected, actual = (
        compute_scores(scorer, load_example())["mortality"]["probability"]
        for scorer in (eager_scorer, Scorer.from_bundle(bundle, "cpu", "fp32"))
    )
    assert actual == pytest.approx(expected, abs=1e-5)


def test_parity_failure_writes_no_bundle(trained, tmp_path, monkeypatch):
    checkpoint, _ = trained()

    def write_perturbed_graph(model, example, path):
        perturbed_model = load_encoder(checkpoint)
        perturbed_model.interval_head.bias.data += 0.001
        write_graph(perturbed_model, example, path)

    monkeypatch.setattr("model_export.bundle.write_graph", write_perturbed_graph)
    with pytest.raises(InputError, match="no bundle was written"):
        export_bundle(checkpoint.directory, tmp_path / "bundle")
    assert not any(tmp_path.iterdir())


def test_bundle_contains_no_local_paths(trained, language_model):
    for file_path in trained()[1].directory.iterdir():
        for local_path in (str(ROOT), language_model):
            assert local_path.encode() not in file_path.read_bytes()
