"""Calibration, metrics, and comparisons with baselines and between presets."""
