"""The LOINC code and UCUM unit of each measurement in the PhysioNet and NAFLD data.

The units are those of the values. PhysioNet documents magnesium, and lactate in 2019, in other
units, but their medians (2.0 and 1.8) are only possible in mg/dL and mmol/L.
"""

from typing import Any

_MEASUREMENTS = [
    # LOINC code, unit, names in the source data
    ("8867-4", "/min", ["HR"]),
    ("9279-1", "/min", ["RespRate", "Resp"]),
    ("8310-5", "Cel", ["Temp"]),
    ("59408-5", "%", ["O2Sat"]),
    ("8480-6", "mm[Hg]", ["SBP", "sbp"]),
    ("8462-4", "mm[Hg]", ["DBP"]),
    ("8478-0", "mm[Hg]", ["MAP"]),
    ("76215-3", "mm[Hg]", ["SysABP"]),
    ("76213-8", "mm[Hg]", ["DiasABP"]),
    ("76534-7", "mm[Hg]", ["NISysABP"]),
    ("76535-4", "mm[Hg]", ["NIDiasABP"]),
    ("76536-2", "mm[Hg]", ["NIMAP"]),
    ("9269-2", "{score}", ["GCS"]),
    ("8302-2", "cm", ["Height", "height"]),
    ("29463-7", "kg", ["Weight", "weight"]),
    ("9187-6", "mL", ["Urine"]),
    ("3150-0", "1", ["FiO2"]),
    ("19891-1", "mm[Hg]", ["EtCO2"]),
    ("2744-1", "[pH]", ["pH"]),
    ("2019-8", "mm[Hg]", ["PaCO2"]),
    ("2703-7", "mm[Hg]", ["PaO2"]),
    ("2708-6", "%", ["SaO2"]),
    ("11555-0", "mmol/L", ["BaseExcess"]),
    ("1963-8", "mmol/L", ["HCO3"]),
    ("2524-7", "mmol/L", ["Lactate"]),
    ("2951-2", "mmol/L", ["Na"]),
    ("2823-3", "mmol/L", ["K", "Potassium"]),
    ("2075-0", "mmol/L", ["Chloride"]),
    ("17861-6", "mg/dL", ["Calcium"]),
    ("19123-9", "mg/dL", ["Mg", "Magnesium"]),
    ("2777-1", "mg/dL", ["Phosphate"]),
    ("2345-7", "mg/dL", ["Glucose"]),
    ("3094-0", "mg/dL", ["BUN"]),
    ("2160-0", "mg/dL", ["Creatinine"]),
    ("1751-7", "g/dL", ["Albumin"]),
    ("6768-6", "U/L", ["ALP", "Alkalinephos"]),
    ("1742-6", "U/L", ["ALT"]),
    ("1920-8", "U/L", ["AST"]),
    ("1975-2", "mg/dL", ["Bilirubin", "Bilirubin_total"]),
    ("1968-7", "mg/dL", ["Bilirubin_direct"]),
    ("98488-0", "{score}", ["fib4"]),
    ("2093-3", "mg/dL", ["Cholesterol"]),
    ("2085-9", "mg/dL", ["hdl"]),
    ("10839-9", "ng/mL", ["TroponinI"]),
    ("6598-7", "ng/mL", ["TroponinT"]),
    ("4544-3", "%", ["HCT", "Hct"]),
    ("718-7", "g/dL", ["Hgb"]),
    ("6690-2", "10*3/uL", ["WBC"]),
    ("777-3", "10*3/uL", ["Platelets"]),
    ("14979-9", "s", ["PTT"]),
    ("3255-7", "mg/dL", ["Fibrinogen"]),
]
CODE_AND_UNIT_BY_NAME = {
    name: (code, unit) for code, unit, names in _MEASUREMENTS for name in names
}


def build_measurement(name: str, value: float, **fields: object) -> dict[str, Any]:
    """Return a `labs` entry with the additional `fields`. No `value` is rejected as implausible."""
    code, unit = CODE_AND_UNIT_BY_NAME[name]
    return {"code": code, "system": "loinc", "value": value, "unit": unit, **fields}
