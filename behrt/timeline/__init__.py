"""Stays, and the cut of a patient's record at `as_of`."""
