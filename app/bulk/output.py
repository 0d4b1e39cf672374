"""Output of predictions as JSON Lines, CSV or Parquet."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

import orjson
import polars as pl

from behrt.explain.reasons import format_top_reasons
from behrt.inference.drift import LOSS_COUNTERS
from behrt.schema.prediction import Prediction
from behrt.tasks.definitions import Tasks

OUTPUT_SUFFIXES = (".jsonl", ".csv", ".parquet")
type Row = Mapping[str, Any]
"""A prediction, or a problem with the `patient_id` and `instance` that it refers to."""
type EncodedRows = bytes | pl.DataFrame

_COUNT_COLUMNS = tuple(name for name in LOSS_COUNTERS if name != "set_aside")
"""Summed over entry kinds. The `set_aside` column has each reason with its count."""
_FORMULA_PATTERN = r"^\s*[=+\-@\t\r＝＋－＠]"  # noqa: RUF001
# A negative integer, such as an OMOP id, is not a formula and must still join to its source.
_NEGATIVE_INTEGER_PATTERN = r"^-[0-9]+$"


class RowWriter(NamedTuple):
    tasks: Tasks
    explained_tasks: tuple[str, ...]
    suffix: str

    def encode_rows(self, rows: list[Row]) -> EncodedRows:
        if self.suffix == ".jsonl":
            return b"".join(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows)
        return pl.DataFrame([self._flatten_row(row) for row in rows], self._build_schema())

    def write_file(self, chunks: Iterable[EncodedRows], path: Path) -> None:
        """Write `chunks` to `path`. Parquet also writes temporary files to its directory."""
        empty_frame = pl.DataFrame(schema=self._build_schema())
        if self.suffix == ".parquet":
            chunk_paths: list[Path] = []
            for index, frame in enumerate(chain([empty_frame], chunks)):
                assert isinstance(frame, pl.DataFrame)
                chunk_paths.append(path.with_name(f"{index}.parquet"))
                frame.write_parquet(chunk_paths[-1])
            pl.scan_parquet(chunk_paths, glob=False).sink_parquet(path)
            return
        with path.open("wb") as file:
            if self.suffix == ".csv":
                empty_frame.write_csv(file)
            for chunk in chunks:
                file.write(chunk if isinstance(chunk, bytes) else _encode_csv(chunk))

    def _build_schema(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"patient_id": pl.String, "as_of": pl.String}
        for name, task in self.tasks.items():
            columns |= {f"{name}.probability": pl.Float64, f"{name}.not_applicable": pl.String}
            if task.is_duration:
                columns[f"{name}.median_days"] = pl.Float64
            if name in self.explained_tasks:
                columns[f"{name}.reasons"] = pl.String
        columns |= dict.fromkeys(("warnings", "error", "model.name", "model.version"), pl.String)
        columns |= {"model.demo": pl.Boolean, "set_aside": pl.String}
        return columns | dict.fromkeys(_COUNT_COLUMNS, pl.Int64)

    def _flatten_row(self, row: Row) -> dict[str, Any]:
        cells = {"patient_id": row["patient_id"], "as_of": row.get("as_of")}
        if "scores" not in row:
            return cells | {"error": format_error(row)}
        for name in self.tasks:
            score = row["scores"][name]
            cells[f"{name}.not_applicable"] = score.get("reason")
            cells[f"{name}.probability"] = score.get("probability")
            cells[f"{name}.median_days"] = score.get("median_days")
        for name in self.explained_tasks:
            cells[f"{name}.reasons"] = format_top_reasons(cast(Prediction, row), name)
        warning_codes = {warning["code"] for warning in row["warnings"]}
        cells["warnings"] = " ".join(sorted(warning_codes)) or None
        reasons = (f"{count} {reason}" for reason, count in row.get("set_aside", {}).items())
        cells["set_aside"] = "; ".join(reasons) or None
        for name in _COUNT_COLUMNS:
            cells[name] = sum(counts[name] for counts in row["coverage"].values())
        return cells | {f"model.{name}": value for name, value in row["model"].items()}


def format_error(row: Row) -> str:
    return f"{row['instance']}: {row['detail']}"


def _encode_csv(frame: pl.DataFrame) -> bytes:
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NEGATIVE_INTEGER_PATTERN)
    escaped = frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
    # Quoting stops a spreadsheet from splitting a cell at a semicolon or a tab.
    return escaped.write_csv(include_header=False, quote_style="non_numeric").encode()
