"""Explanations by expected gradients. `options` and `reasons` do not import torch."""
