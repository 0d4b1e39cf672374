"""Visualizations of a model's patient and code representations."""
