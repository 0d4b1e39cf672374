"""Dynamic int8 quantization, for CPUs. The resulting graph takes one unpadded journey per call."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from numpy.typing import NDArray
from onnx.numpy_helper import from_array, to_array
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxscript.optimizer import remove_unused_nodes

from behrt.inference.session import CPU_PROVIDER
from behrt.tokenization.encoded import ModelInputs

MAX_QUANTIZED_WEIGHT = 64
"""Without VNNI, pairs of products are summed in 16 bits, which larger weights overflow."""
_GPTQ_DAMPING = 0.01
# ScatterND would be shorter, but ONNX Runtime's implementation loses updates when multithreaded.
_FEATURE_SUM_SUBGRAPH = """
sum_features_by_token () => () {{
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    minus_one = Constant <value_ints = [-1]> ()
    axis = Constant <value_int = 0> ()
    unique_ids, unused, column_indices = Unique (terms)
    column_count = Shape (unique_ids)
    seq_len = Shape <start = 1> (codes)
    row_count = Add (seq_len, one)
    element_count = Mul (row_count, column_count)
    matrix_shape = Concat <axis = 0> (row_count, column_count)
    first_positions = Cast <to = 7> (first)
    last_positions = Cast <to = 7> (last)
    stop_positions = Add (last_positions, one)
    row_indices = Concat <axis = 0> (first_positions, stop_positions)
    row_offsets = Mul (row_indices, column_count)
    element_indices = Add (row_offsets, column_indices)
    flat_indices = Reshape (element_indices, minus_one)
    negated_weight = Neg (weight)
    updates = Concat <axis = 0> (weight, negated_weight)
    flat_updates = Reshape (updates, minus_one)
    flat_zeros = ConstantOfShape (element_count)
    flat_differences = ScatterElements <reduction = "add"> (flat_zeros, flat_indices, flat_updates)
    differences = Reshape (flat_differences, matrix_shape)
    prefix_sums = CumSum (differences, axis)
    token_weights = Slice (prefix_sums, zero, minus_one)
    unique_embeddings = Gather ({table}, unique_ids)
    feature_sums = MatMul (token_weights, unique_embeddings)
    {output} = Unsqueeze (feature_sums, zero)
}}
"""
"""Computes the [seq_len, unique tokens] weights as the prefix sum of a difference array, in which
a feature adds its weight at its first position and subtracts it after its last."""


def write_int8_graph(
    fp32_path: Path, output_path: Path, width: int, examples: Iterable[ModelInputs]
) -> None:
    """Quantize the weight matrices whose dimensions are both at least `width`.

    `examples` influence the stored weights, so they must not be patient data.
    """
    model = onnx.load(fp32_path)
    _replace_feature_matmul(model)
    del model.graph.value_info[:]
    fp32_weights = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    matmul_nodes = [
        node
        for node in model.graph.node
        if node.op_type == "MatMul"
        and node.input[1] in fp32_weights
        and min(fp32_weights[node.input[1]].shape) >= width
    ]
    activation_names = {node.input[1]: node.input[0] for node in matmul_nodes}
    hessians = _compute_hessians(model, sorted({*activation_names.values()}), examples)
    # The quantizer warns to run shape inference, which fused attention does not support.
    logging.disable(logging.WARNING)
    try:
        quantize_dynamic(
            model,
            output_path,
            op_types_to_quantize=["MatMul"],
            nodes_to_quantize=[node.name for node in matmul_nodes],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
    finally:
        logging.disable(logging.NOTSET)
    model = onnx.load(output_path)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for weight_name, activation_name in activation_names.items():
        scaled_weights = fp32_weights[weight_name] / to_array(initializers[f"{weight_name}_scale"])
        int8_weights = _round_weights(scaled_weights, hessians[activation_name])
        quantized_name = f"{weight_name}_quantized"
        initializers[quantized_name].CopyFrom(from_array(int8_weights, quantized_name))
    onnx.save(model, output_path)


def _round_weights(scaled_weights: NDArray[Any], hessian: NDArray[np.float64]) -> NDArray[np.int8]:
    """Round by GPTQ (Frantar et al., 2022), in which later rows compensate for each row's error."""
    damping = _GPTQ_DAMPING * hessian.diagonal().mean() + 1e-12
    cholesky = np.linalg.cholesky(np.linalg.inv(hessian + np.eye(len(hessian)) * damping)).T
    weights = scaled_weights.astype(float)
    errors = np.zeros_like(weights)
    for row in range(len(weights)):
        compensated_row = weights[row] - cholesky[:row, row] @ errors[:row]
        weights[row] = compensated_row.round().clip(-MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_WEIGHT)
        errors[row] = (compensated_row - weights[row]) / cholesky[row, row]
    return weights.astype(np.int8)


def _compute_hessians(
    model: onnx.ModelProto, activation_names: list[str], examples: Iterable[ModelInputs]
) -> dict[str, NDArray[np.float64]]:
    """Return XᵀX for each named activation X, summed over `examples`."""
    instrumented_model = onnx.ModelProto()
    instrumented_model.CopyFrom(model)
    instrumented_model.graph.output.extend(
        map(onnx.helper.make_empty_tensor_value_info, activation_names)
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        instrumented_model.SerializeToString(), options, [CPU_PROVIDER]
    )
    hessians: dict[str, Any] = defaultdict(float)
    for example in examples:
        outputs = session.run(activation_names, example)
        for name, (activations,) in zip(activation_names, outputs, strict=True):
            hessians[name] += (activations.T @ activations).astype(float)
    return hessians


def _replace_feature_matmul(model: onnx.ModelProto) -> None:
    """Replace the [seq_len, features] product, which is slow on a CPU, by a sum per token."""
    nodes = [*model.graph.node]
    (lookup,) = (node for node in nodes if node.op_type == "Gather" and node.input[1] == "terms")
    (matmul_index,) = (index for index, node in enumerate(nodes) if lookup.output[0] in node.input)
    subgraph_text = _FEATURE_SUM_SUBGRAPH.format(
        table=f'"{lookup.input[0]}"', output=nodes[matmul_index].output[0]
    )
    nodes[matmul_index : matmul_index + 1] = onnx.parser.parse_graph(subgraph_text).node
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    remove_unused_nodes(model)
