"""Readers of tables: plain tables, MIMIC-IV, MEDS and OMOP."""
