"""The machine's peak rate of matrix multiplication, and the encoder's operation count."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from behrt.modeling.encoder import BehrtConfig


def measure_peak_gflops(core_count: int, cuda: bool = False) -> float:
    """Time large products: in fp16 on a GPU, or in fp32 with both NumPy and torch on a CPU."""
    torch.set_num_threads(core_count)
    size = 8192 if cuda else 2048
    tensor = torch.rand(size, size)
    matrices: list[Any] = [tensor.cuda().half()] if cuda else [tensor, tensor.numpy()]
    min_seconds = np.inf
    for matrix in matrices:
        for _ in range(8):
            start_time = time.perf_counter()
            float((matrix @ matrix)[0, 0])
            min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return 2 * size**3 / min_seconds / 1e9


def count_forward_flops(
    config: BehrtConfig, lengths: Sequence[int] | NDArray[Any], cls_only: bool = True
) -> float:
    """Return the mean operations in the layers' matrix products for one unpadded sequence.

    With `cls_only`, the last layer computes only the query at position 0.
    """
    seq_len, dim = np.asarray(lengths, float), config.width

    def count_layer_flops(query_count: Any) -> Any:
        products_per_query = 2 * dim * dim + 2 * dim * config.feed_forward + 2 * seq_len * dim
        key_value_products = 2 * seq_len * dim * dim
        return 2 * (query_count * products_per_query + key_value_products)

    last_layer_flops = count_layer_flops(1 if cls_only else seq_len)
    return float(((config.layers - 1) * count_layer_flops(seq_len) + last_layer_flops).mean())
