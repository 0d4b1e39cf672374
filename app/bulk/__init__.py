"""Scoring a whole source into one file."""
