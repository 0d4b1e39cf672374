"""The encoder as an ONNX graph that takes several journeys concatenated into one sequence.

The graph is built from a bundle's weights at start-up. It has no operator that reads a shape on the
host, so a CUDA graph can capture it. With P positions, F features and J journeys, it takes:

- `positions`, int32 [3, P]: token id, knowledge table row, and journey number (0 for padding)
- `features`, float32 [3, F]: token id, weight, and the index of the position it is added to
- `starts`, int32 [J]: the index of each journey's first position

It returns `logits`, float32 [J, intervals].
"""

from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from behrt.artifacts.artifact import Artifact
from behrt.artifacts.stored_names import from_stored_weight_names
from behrt.tokenization.vocabulary import PAD

_MASKED_BIAS = -1e4  # ONNX Runtime's attention turns -inf into NaN.
_FIXED_POINT_SCALE = 2.0**20
"""A GPU scatters in no fixed order. Sums of integers below 2**24 are exact in any order."""
_CONTRIB_DOMAIN = "com.microsoft"


class _GraphBuilder:
    """Collects nodes and initializers. Every method returns the name of its result."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def add_constant(self, value: ArrayLike, dtype: type[np.generic]) -> str:
        name = f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_cast(self, values: str, dtype: type[np.generic]) -> str:
        return self.add_node("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_reshape(self, values: str, *shape: int) -> str:
        return self.add_node("Reshape", values, self.add_constant(shape, np.int64))

    def add_row_lookup(self, values: str, index: int) -> str:
        return self.add_node("Gather", values, self.add_constant(index, np.int64))

    def add_linear(self, states: str, module: str, dtype: type[np.generic]) -> str:
        weight = self.add_constant(self.weights[f"{module}.weight"].T, dtype)
        product = self.add_node("MatMul", states, weight)
        if (bias := self.weights.get(f"{module}.bias")) is None:
            return product
        return self.add_node("Add", product, self.add_constant(bias, dtype))

    def add_layer_norm(self, states: str, module: str, dtype: type[np.generic]) -> str:
        scale = self.add_constant(self.weights[f"{module}.weight"], dtype)
        bias = self.add_constant(self.weights[f"{module}.bias"], dtype)
        return self.add_node("LayerNormalization", states, scale, bias)


def build_packed_graph(artifact: Artifact, precision: Literal["fp32", "fp16"]) -> bytes:
    """Return the serialized model. The embeddings and the task heads stay in fp32."""
    config, dtype = artifact.config, np.float16 if precision == "fp16" else np.float32
    weights = from_stored_weight_names(artifact.load_weights())
    graph = _GraphBuilder(_fold_weights(weights, config))
    knowledge = None
    if artifact.knowledge is not None:
        table = graph.add_constant(artifact.knowledge, np.float16)
        rows = graph.add_node("Gather", table, graph.add_row_lookup("positions", 1))
        knowledge = graph.add_cast(rows, np.float32)
    states = graph.add_reshape(_add_embeddings(graph, knowledge), 1, -1, config["width"])
    states = graph.add_cast(graph.add_layer_norm(states, "input_norm", np.float32), dtype)
    bias = graph.add_cast(_add_attention_bias(graph, knowledge), dtype)
    for index in range(config["layers"]):
        query_states = states
        if index == config["layers"] - 1:  # The task heads read only each journey's first position.
            query_states = graph.add_node("Gather", states, "starts", axis=1)
            bias = graph.add_node("Gather", bias, "starts", axis=2)
        states = _add_block(
            graph, f"layers.{index}", query_states, states, bias, config["heads"], dtype
        )
    states = graph.add_cast(graph.add_reshape(states, -1, config["width"]), np.float32)
    pooled = graph.add_node("Tanh", graph.add_linear(states, "pooler", np.float32))
    graph.add_linear(pooled, "interval_head", np.float32)
    graph.nodes[-1].output[0] = "logits"
    return _serialize_graph(graph, sum(config["intervals"]))


def _fold_weights(
    weights: dict[str, NDArray[Any]], config: dict[str, Any]
) -> dict[str, NDArray[Any]]:
    """Precompute the sums that do not depend on the input."""
    if (lineage := weights.get("lineage")) is not None:
        table = weights["token_embeddings.weight"].copy()
        table[PAD] = 0
        weights["token_embeddings.weight"] = table[lineage].sum(axis=1)
    task_weights = weights["task_head.weight"].repeat(config["intervals"], axis=0)
    weights["interval_head.weight"] = weights["interval_head.weight"] + task_weights
    for index in range(config["layers"]):
        # Softmax ignores the key bias, and passes the value bias through unchanged.
        layer, output = f"layers.{index}", f"layers.{index}.attention_output"
        del weights[f"{layer}.key.bias"]
        value_bias = weights[f"{output}.weight"] @ weights.pop(f"{layer}.value.bias")
        weights[f"{output}.bias"] = weights[f"{output}.bias"] + value_bias
    return weights


def _add_embeddings(graph: _GraphBuilder, knowledge: str | None) -> str:
    """Return each position's token embedding plus its weighted features, [P, width]."""
    embeddings = graph.weights["token_embeddings.weight"]
    table = graph.add_constant(embeddings * _FIXED_POINT_SCALE, np.float32)
    tokens, weights, targets = (graph.add_row_lookup("features", index) for index in range(3))
    vectors = graph.add_node("Gather", table, graph.add_cast(tokens, np.int32))
    updates = graph.add_node("Mul", vectors, graph.add_reshape(weights, -1, 1))
    indices = graph.add_node(
        "Expand",
        graph.add_reshape(graph.add_cast(targets, np.int32), -1, 1),
        graph.add_constant([1, embeddings.shape[1]], np.int64),
    )
    token_vectors = graph.add_node("Gather", table, graph.add_row_lookup("positions", 0))
    sums = graph.add_node(
        "ScatterElements",
        graph.add_node("Round", token_vectors),
        indices,
        graph.add_node("Round", updates),
        reduction="add",
    )
    states = graph.add_node("Mul", sums, graph.add_constant(1 / _FIXED_POINT_SCALE, np.float32))
    if knowledge and "knowledge_to_hidden.weight" in graph.weights:
        projected = graph.add_linear(knowledge, "knowledge_to_hidden", np.float32)
        return graph.add_node("Add", states, projected)
    return states


def _add_attention_bias(graph: _GraphBuilder, knowledge: str | None) -> str:
    """Return the knowledge bias within a journey and a mask between journeys, [1, 1, P, P]."""
    journey_numbers = graph.add_row_lookup("positions", 2)
    is_same_journey = graph.add_node(
        "Equal",
        graph.add_reshape(journey_numbers, 1, 1, -1, 1),
        graph.add_reshape(journey_numbers, 1, 1, 1, -1),
    )
    if knowledge:
        bias = graph.add_node("Gemm", knowledge, knowledge, transB=1)
    else:
        bias = graph.add_constant(0, np.float32)
    masked_bias = graph.add_constant(_MASKED_BIAS, np.float32)
    return graph.add_node("Where", is_same_journey, bias, masked_bias)


def _add_block(
    graph: _GraphBuilder,
    layer: str,
    query_states: str,
    states: str,
    bias: str,
    head_count: int,
    dtype: type[np.generic],
) -> str:
    """The operators of `TransformerBlock.forward`."""
    attended = graph.add_node(
        "MultiHeadAttention",
        graph.add_linear(query_states, f"{layer}.query", dtype),
        graph.add_linear(states, f"{layer}.key", dtype),
        graph.add_linear(states, f"{layer}.value", dtype),
        *("", "", bias),
        num_heads=head_count,
        domain=_CONTRIB_DOMAIN,
    )
    update = graph.add_linear(attended, f"{layer}.attention_output", dtype)
    residual = graph.add_node("Add", query_states, update)
    states = graph.add_layer_norm(residual, f"{layer}.attention_norm", dtype)
    hidden = graph.add_node("Gelu", graph.add_linear(states, f"{layer}.up_projection", dtype))
    update = graph.add_linear(hidden, f"{layer}.down_projection", dtype)
    residual = graph.add_node("Add", states, update)
    return graph.add_layer_norm(residual, f"{layer}.output_norm", dtype)


def _serialize_graph(graph: _GraphBuilder, interval_count: int) -> bytes:
    inputs = [
        helper.make_tensor_value_info("positions", TensorProto.INT32, [3, "P"]),
        helper.make_tensor_value_info("features", TensorProto.FLOAT, [3, "F"]),
        helper.make_tensor_value_info("starts", TensorProto.INT32, ["J"]),
    ]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["J", interval_count])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "packed", inputs, [output], graph.initializers),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB_DOMAIN, 1)],
        ir_version=10,
    )
    return bytes(model.SerializeToString())
