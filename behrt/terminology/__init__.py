"""Code systems, the ICD catalog and units."""
