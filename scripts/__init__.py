"""Generators of the data files that ship in the package."""
