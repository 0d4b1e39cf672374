"""Checkpoints, bundles and the model card."""
