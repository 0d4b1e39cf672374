"""`layout.toml`: a site's overrides of the default file names, column names and formats."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from behrt.system.text_files import read_toml

DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal[".", ","]
TableName = Literal["patients", "visits", "events", "labels"]


class Layout(BaseModel, extra="forbid"):
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    billing_times: Literal["recorded", "discharge"] | None = None
    """Whether ICD and CPT codes are known at their `time` or at discharge. Inferred if None."""
    time_zones: dict[str, str] = {}
    """The offset or IANA name that each time zone abbreviation stands for."""
    files: dict[TableName, str] = {}
    """The site's file name for each plain table."""
    columns: dict[TableName, dict[str, str]] = {}
    """The site's column names, by table and standard column name."""
    ignore: list[str] = []
    """Columns and files that are not read, although their names resemble those that are."""
    values: dict[Literal["kind", "type", "sex", "smoking"], dict[str, str]] = {}
    """The standard value for each of the site's values, by column."""
    labels: dict[str, Path] = {}
    """MEDS: the file or directory of each task's labels, relative to the data directory."""

    def get_value_map(self, column: str) -> dict[str, str]:
        value_map = next((mapping for name, mapping in self.values.items() if name == column), {})
        return {
            site_value.strip().lower(): standard_value.strip().lower()
            for site_value, standard_value in value_map.items()
        }


def read_layout(data_path: Path, layout_file: Path | None) -> Layout:
    path = layout_file or data_path / "layout.toml"
    return read_toml(path, Layout) if layout_file or path.is_file() else Layout()
