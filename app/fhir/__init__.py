"""FHIR output."""
