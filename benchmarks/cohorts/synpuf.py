"""CMS DE-SynPUF's beneficiaries and inpatient claims as plain tables."""

import argparse
from pathlib import Path

import polars as pl
from polars import col, lit


def convert_to_tables(data_directory: Path, output_directory: Path) -> None:
    def read_tables(pattern: str) -> pl.DataFrame:
        paths = sorted(data_directory.glob(pattern))
        tables = (
            pl.read_csv(path, infer_schema=False).with_columns(year=lit(path.name[6:10]))
            for path in paths
        )
        return pl.concat(tables).rename({"DESYNPUF_ID": "patient_id"})

    # A living patient who is missing from a later year's file was lost to follow-up.
    follow_up_end = col("year").max() + "1231"
    # A death is dated only to its month, and must not come before that month's stays.
    death_date = col("BENE_DEATH_DT").max().str.to_date("%Y%m%d").dt.month_end()
    patients = (
        read_tables("*Beneficiary_Summary*")
        .group_by("patient_id", maintain_order=True)
        .agg(
            birth_date=col("BENE_BIRTH_DT").first(),
            sex=col("BENE_SEX_IDENT_CD").first().replace({"1": "male", "2": "female"}),
            death_date=death_date,
            observed_until=follow_up_end,
        )
    )
    # A long claim continues in a second segment, under the same id.
    claims = read_tables("*Inpatient_Claims*").rename({"CLM_ID": "visit_id"})
    visits = claims.group_by("patient_id", "visit_id", maintain_order=True).agg(
        start=col("CLM_ADMSN_DT").min(), end=col("NCH_BENE_DSCHRG_DT").max()
    )

    def select_events(
        column: str, kind: str, system: str, **extra_columns: pl.Expr
    ) -> pl.DataFrame:
        columns = {"kind": lit(kind), "code": col(column), "system": lit(system)}
        return claims.select("patient_id", "visit_id", **columns, **extra_columns).drop_nulls(
            "code"
        )

    admission_time = col("CLM_ADMSN_DT").str.to_datetime("%Y%m%d").dt.offset_by("1s")
    events = [
        select_events("ADMTNG_ICD9_DGNS_CD", "diagnosis", "icd9cm", time=admission_time),
        *(
            select_events(f"ICD9_DGNS_CD_{rank}", "diagnosis", "icd9cm", primary=lit(rank == 1))
            for rank in range(1, 11)
        ),
        # The file's later procedure columns hold diagnosis codes.
        select_events("ICD9_PRCDR_CD_1", "procedure", "icd9pcs"),
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    tables = {"patients": patients, "visits": visits, "events": pl.concat(events, how="diagonal")}
    for name, table in tables.items():
        table.write_csv(output_directory / f"{name}.csv")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cohorts.synpuf", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", required=True, type=Path)
    arguments = parser.parse_args()
    convert_to_tables(arguments.data, arguments.out)


if __name__ == "__main__":
    main()
