"""Logistic regression and gradient-boosted trees."""
