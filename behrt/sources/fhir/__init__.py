"""The FHIR R4 reader, shared by files and requests."""
