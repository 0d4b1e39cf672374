"""The base class of tabular sources, which partitions their rows by patient on disk."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from behrt.errors import FieldError, InputError
from behrt.schema.journey import Journey
from behrt.sources.layout import Layout
from behrt.sources.normalization.assembly import JourneyAssembler
from behrt.sources.normalization.rows import (
    DeathRow,
    EventRow,
    LabelRow,
    PatientRow,
    PatientRows,
    PeriodRow,
    SkippedRow,
    VisitRow,
)
from behrt.sources.source import Partition, RejectedRecord, Source
from behrt.sources.tabular.ids import IdMatcher
from behrt.sources.tabular.stray_files import check_stray_files
from behrt.sources.tabular.table import Table, TableContext, find_table, format_origin
from behrt.system.temporary_files import create_temporary_directory


class _ErrorRow(NamedTuple):
    origin: int
    message: str


_ROWS_PER_BATCH = 500_000
_ROWS_PER_PARTITION, _MAX_PATIENTS_PER_PARTITION = 150_000, 5_000
_ROW_TYPES: dict[str, Any] = {
    "patients": PatientRow,
    "visits": VisitRow,
    "events": EventRow,
    "labels": LabelRow,
    "deaths": DeathRow,
    "periods": PeriodRow,
    "skipped": SkippedRow,
    "faults": _ErrorRow,
}
_FIELD_DTYPES: dict[str, Any] = dict.fromkeys(
    ("planned", "died", "in_progress", "primary", "historical", "withholds"), pl.Boolean
)
_FIELD_DTYPES |= {"origin": pl.Int64, "follow_up_days": pl.Int64, "value": pl.Float64}
_SEX_SYNONYMS = {
    synonym: sex
    for sex, synonyms in {
        "female": "f,w,woman",
        "male": "m,man",
        "other": "o,oth,x,a,i,d,ambiguous,indeterminate,intersex,non-binary,nonbinary,diverse",
        "unknown": "u,un,unk,asku,n,?,-,not known,not stated,not specified,not recorded,"
        "unspecified,undisclosed,declined,refused,prefer not to say",
    }.items()
    for synonym in synonyms.split(",")
}


class SourceFrames(NamedTuple):
    """Each frame has `patient_id` and any subset of the fields of its row type."""

    patients: pl.LazyFrame
    visits: Sequence[pl.LazyFrame]
    events: Sequence[pl.LazyFrame]
    labels: Sequence[pl.LazyFrame] = ()
    deaths: Sequence[pl.LazyFrame] = ()
    periods: Sequence[pl.LazyFrame] = ()
    skipped: Sequence[pl.LazyFrame] = ()


class TabularSource(Source):
    def __init__(self, directory: Path, layout: Layout) -> None:
        super().__init__(str(directory))
        self.directory, self.layout = directory, layout
        self._temporary_directory = create_temporary_directory()
        self._context = TableContext(layout, Path(self._temporary_directory.name), [], [])

    @abstractmethod
    def build_frames(self) -> SourceFrames: ...

    def open_table(
        self,
        name: str,
        required: Collection[str],
        optional: Collection[str] = (),
        *,
        must_exist: bool = False,
        column_map: Mapping[str, str] | None = None,
        count_rows: bool = True,
        unquoted_tsv: bool = False,
    ) -> Table:
        """Open the table `name`. If it is absent and `must_exist` is false, it is empty."""
        table_path = self.directory / name
        paths = find_table(table_path.parent, table_path.name)
        if name not in self.layout.files.values():
            check_stray_files(table_path, paths, self.layout.ignore)
        if must_exist and not paths:
            raise InputError(f"{self.directory}: the table {name} is missing")
        table = Table(paths, required, optional, self._context, column_map, unquoted_tsv)
        if paths and count_rows:
            self.row_counts[name] = _count_rows(table.frame)
        return table

    def remove_rows(self, frame: pl.LazyFrame, predicate: pl.Expr, reason: str) -> pl.LazyFrame:
        self.count_skipped_rows(frame, predicate, reason)
        return frame.remove(predicate)

    def count_skipped_rows(self, frame: pl.LazyFrame, predicate: pl.Expr, reason: str) -> None:
        self.skipped_rows += Counter({reason: _count_rows(frame.filter(predicate))})

    def iter_partitions(self) -> Iterator[Partition]:
        return iter(self._partitions)

    @cached_property
    def _partitions(self) -> list[Partition]:
        try:
            return self._write_partitions(self.build_frames())
        except pl.exceptions.PolarsError as error:
            # Polars error messages quote cell values, which are patient data.
            error_type = type(error).__name__
            raise InputError(
                f"{self.directory}: a table is corrupt or has an unexpected schema ({error_type})"
            ) from None

    def _collect_patients(self, frame: pl.LazyFrame) -> tuple[pl.DataFrame, pl.LazyFrame]:
        """Return one row for each patient id, and errors for the rows that contradict it."""
        rows = (
            _concatenate_with_schema("patients", [frame])
            .with_columns(pl.col("sex").str.to_lowercase().replace(_SEX_SYNONYMS))
            .sort("origin")
            .collect()
        )
        is_first = pl.col("patient_id").is_first_distinct()
        repeats = rows.filter(pl.col("patient_id").is_duplicated())
        identical_repeats = repeats.filter(~pl.struct(pl.exclude("origin")).is_first_distinct())
        self.skipped_rows += Counter({"duplicate patient rows": len(identical_repeats)})
        conflicts = repeats.filter(~is_first).join(identical_repeats, "origin", "anti")
        message = pl.lit("an earlier row has the same patient id and other values; keep one")
        return rows.filter(is_first), conflicts.lazy().with_columns(message=message)

    def _write_partitions(self, frames: SourceFrames) -> list[Partition]:
        patients, conflicts = self._collect_patients(frames.patients)
        matcher = IdMatcher(patients, self._context.files)
        row_errors = [conflicts, *self._context.row_errors]
        rows_per_patient = max(1, self.row_counts.total() // max(1, len(patients)))
        patients_per_partition = max(
            1, min(_MAX_PATIENTS_PER_PARTITION, _ROWS_PER_PARTITION // rows_per_patient)
        )
        root_directory = self._context.temporary_directory
        for name, table_frames in zip(
            _ROW_TYPES, ([patients.lazy()], *frames[1:], row_errors), strict=True
        ):
            rows = _concatenate_with_schema(name, table_frames)
            # Write one batch at a time: a partitioned sink holds all partitions in memory.
            for index, batch in enumerate(rows.collect_batches(chunk_size=_ROWS_PER_BATCH)):
                matched_rows = self._match_rows(matcher, name, batch)
                for (partition_index,), partition_rows in matched_rows.group_by(
                    pl.col("number").alias("part") // patients_per_partition
                ):
                    path = root_directory / name / str(partition_index) / f"{index}.parquet"
                    partition_rows.write_parquet(
                        path, mkdir=True, compression="lz4", statistics=False
                    )
        matcher.check_match_rates()
        partition_indices = range(-(-len(patients) // patients_per_partition))
        return [
            partial(
                _read_partition, root_directory, partition_index, self._context.files, self.layout
            )
            for partition_index in partition_indices
        ]

    def _match_rows(self, matcher: IdMatcher, name: str, batch: pl.DataFrame) -> pl.DataFrame:
        rows = matcher.match_patients(batch, name).select("number", *_ROW_TYPES[name]._fields)
        if name == "visits":
            matcher.add_visits(rows)
        elif name == "events":
            matcher.count_visit_matches(rows)
        # A row with an error is also in the frame of its table, where it is counted.
        if name != "faults":
            row_name = "rows" if name == "skipped" else name
            self.skipped_rows += Counter(
                {f"{row_name} of no known patient": len(batch) - len(rows)}
            )
        return rows


def _concatenate_with_schema(name: str, frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    dtypes = _FIELD_DTYPES | ({"value": pl.Boolean} if name == "labels" else {})
    schema = {
        field: dtypes.get(field, pl.String) for field in ("patient_id", *_ROW_TYPES[name]._fields)
    }
    concatenated = pl.concat([pl.LazyFrame(schema=schema), *frames], how="diagonal_relaxed")
    return concatenated.select(pl.col(field).cast(dtype) for field, dtype in schema.items())


def _count_rows(frame: pl.LazyFrame) -> int:
    return int(frame.select(pl.len()).collect().item())


def _read_partition(
    root_directory: Path,
    partition_index: int,
    files: list[Path],
    layout: Layout,
    set_aside: Counter[str],
) -> Iterator[Journey | RejectedRecord]:
    rows: dict[str, dict[int, list[Any]]] = {name: defaultdict(list) for name in _ROW_TYPES}
    for name, row_type in _ROW_TYPES.items():
        if (directory := root_directory / name / str(partition_index)).exists():
            frame = pl.read_parquet(directory, hive_partitioning=False).sort(
                "number", "origin", "code" if name == "events" else "number"
            )
            for patient_number, row in zip(
                frame["number"], frame.drop("number").rows(), strict=True
            ):
                rows[name][patient_number].append(tuple.__new__(row_type, row))
    assembler = JourneyAssembler(partial(format_origin, files), set_aside, layout)
    row_errors = rows.pop("faults")
    for patient_number, (patient,) in rows.pop("patients").items():
        patient_rows = [
            rows_by_patient.pop(patient_number, []) for rows_by_patient in rows.values()
        ]
        if patient_number in row_errors:
            origin, message = row_errors[patient_number][0]
            yield RejectedRecord(
                format_origin(files, origin), FieldError.for_field("", message), patient.patient_id
            )
        elif record := assembler.build_journey(PatientRows(patient, *patient_rows)):
            yield record
