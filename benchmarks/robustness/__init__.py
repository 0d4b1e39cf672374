"""Checks that are too slow for the test suite: overload, a soak test and two fuzzers."""
