import math

import numpy as np
import pytest
import torch

from behrt.artifacts.encoder_weights import load_encoder
from behrt.modeling.encoder import compute_attention
from behrt.tokenization.encoded import build_model_inputs, pad_journeys
from behrt.tokenization.presets import ARCHITECTURES
from model_export.parity import generate_probe_inputs


@pytest.fixture
def checkpoint(trained):
    return trained()[0]


@pytest.fixture
def model(checkpoint):
    return load_encoder(checkpoint)


@pytest.fixture
def inputs(checkpoint):
    journey = [*generate_probe_inputs(checkpoint)][5]
    arrays = build_model_inputs(*pad_journeys([journey]), checkpoint.knowledge)
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def test_attention_matches_the_dk_behrt_equation():
    torch.manual_seed(0)
    n_head, head_dim, seq_len = 3, 4, 5
    q, k, v = torch.randn(3, seq_len, n_head * head_dim)
    knowledge = torch.randn(seq_len, 6)
    similarity = knowledge @ knowledge.T
    expected_heads = []
    for head in range(n_head):
        columns = slice(head * head_dim, (head + 1) * head_dim)
        scores = q[:, columns] @ k[:, columns].T / math.sqrt(head_dim) + similarity
        expected_heads.append(torch.softmax(scores, dim=1) @ v[:, columns])
    actual = compute_attention(q[None], k[None], v[None], similarity[None, None], n_head)[0]
    torch.testing.assert_close(actual, torch.cat(expected_heads, dim=1))


def test_every_layer_receives_the_same_knowledge_bias(model, inputs):
    biases = []
    for layer in model.layers:
        layer.register_forward_pre_hook(lambda _, arguments: biases.append(arguments[1][0, 0]))
    model(**inputs)
    expected = inputs["knowledge"][0] @ inputs["knowledge"][0].T
    torch.testing.assert_close(biases, [expected] * model.config.layers)


def test_first_only_equals_the_first_position_of_the_full_output(model, inputs):
    expected = model.encode(**inputs)[:, :1]
    torch.testing.assert_close(model.encode(**inputs, first_only=True), expected)


def test_stored_knowledge_table_is_the_projection_of_the_language_model_vectors(checkpoint):
    vectors = checkpoint.load_vectors().astype(np.float32)
    expected = vectors @ checkpoint.load_weights()["f.weight"].T
    np.testing.assert_allclose(checkpoint.knowledge, expected, atol=2e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_preset_width_is_divisible_by_its_head_count(architecture):
    size = ARCHITECTURES[architecture].paper_size
    assert size.width % size.heads == 0
