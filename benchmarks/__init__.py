"""Benchmarks of accuracy, speed and robustness. The results are in docs/."""
