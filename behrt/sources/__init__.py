"""Data sources. Each converts one record layout to `Journey` objects."""

SUPPORTED_LAYOUTS = (
    "a directory of plain tables (patients, visits, events), of MIMIC-IV, MEDS, OMOP or FHIR, a "
    "FHIR or JSON Lines file, or demo[:PATIENTS] for the synthetic cohort"
)
CODE_MAP_HELP = "a table of system, code, to_system and to_code"
UNIT_MAP_HELP = "a table of system, code, unit, to_unit, factor and optionally offset"
