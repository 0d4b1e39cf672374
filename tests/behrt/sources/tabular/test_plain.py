"""The plain table source, on the format variants that real exports have."""

import re

import polars as pl
import pytest

from behrt.errors import InputError
from tests.sources import TABLES, read_source, write_files

REFERENCE_FILES = {file.name: file.read_text() for file in TABLES.iterdir()}
ISO_DATE = r"(\d{4})-(\d\d)-(\d\d)"
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun"]


def read_transformed_tables(directory, transform, names=REFERENCE_FILES, **extra_files):
    return read_source(
        write_files(
            directory,
            {
                name: transform(text) if name in names else text
                for name, text in REFERENCE_FILES.items()
            }
            | extra_files,
        )
    )


def make_header_transform(transform):
    return lambda text: transform(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def format_twelve_hour_time(match):
    hour = int(match[1])
    return f" {hour % 12 or 12}:{match[2]} {'PM' if hour >= 12 else 'AM'}"


FORMAT_VARIANTS = {
    "semicolons and decimal commas": lambda text: re.sub(
        r";(\d+)\.(\d+);", r";\1,\2;", text.replace(",", ";")
    ),
    "quoted decimal commas": lambda text: re.sub(r",(\d+)\.(\d+),", r',"\1,\2",', text),
    "full-width digits": lambda text: text.replace("1.7", "\uff11.\uff17"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "a header in other case": make_header_transform(lambda line: line.replace("_", " ").title()),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,\n"),
    "a title": lambda text: "Export of patient_id, 2026\n\n" + text,
    "a separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "NULL": lambda text: re.sub(r",(?=,|\n)", ",NULL", text),
    "day first": lambda text: re.sub(ISO_DATE, r"\3/\2/\1", text),
    "month first": lambda text: re.sub(
        ISO_DATE, lambda match: f"{int(match[2])}/{int(match[3])}/{match[1]}", text
    ),
    "dots": lambda text: re.sub(ISO_DATE, r"\3.\2.\1", text),
    "no dashes": lambda text: re.sub(ISO_DATE, r"\1\2\3", text),
    "month names": lambda text: re.sub(
        ISO_DATE, lambda match: f"{match[3]}-{MONTHS[int(match[2]) - 1]}-{match[1]}", text
    ),
    "twelve-hour times": lambda text: re.sub(r" (\d\d):(\d\d)", format_twelve_hour_time, text),
    "dates at midnight": lambda text: re.sub(r"(2026-\d\d-\d\d)(?=,|\n)", r"\1 00:00:00", text),
    "an extra column": lambda text: text.replace("\n", ",ward\n"),
}


@pytest.fixture(scope="module")
def expected_journeys():
    return read_source(TABLES).journeys


def test_reads_example_tables(expected_journeys):
    stay, icu = expected_journeys["002"].visits
    assert (expected_journeys["002"].birth_date, str(expected_journeys["002"].death_date)) == (
        1961,
        "2026-04-23",
    )
    assert (stay.diagnoses[0].code, stay.diagnoses[0].primary, stay.smoking) == (
        "0389",
        True,
        "current",
    )
    assert (stay.labs[0].value, stay.observations[0].value, icu.type) == (4.25, 118, "icu")
    assert expected_journeys["001"].visits[0].bmi == 32.4


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variant_gives_identical_journeys(tmp_path, expected_journeys, variant):
    assert read_transformed_tables(tmp_path, FORMAT_VARIANTS[variant]).journeys == expected_journeys


def test_file_names_and_values_are_case_insensitive(tmp_path, expected_journeys):
    def uppercase_values(text):
        return re.sub(
            "inpatient|female|diagnosis|true|former", lambda match: match[0].upper(), text
        )

    assert (
        read_source(
            write_files(
                tmp_path,
                {name.upper(): uppercase_values(text) for name, text in REFERENCE_FILES.items()},
            )
        ).journeys
        == expected_journeys
    )


def test_typed_parquet_gives_identical_journeys(tmp_path, expected_journeys):
    for name in REFERENCE_FILES:
        string_columns = dict.fromkeys(
            {"patient_id", "code", "birth_date"}
            & {*REFERENCE_FILES[name].partition("\n")[0].split(",")},
            pl.String,
        )
        frame = pl.read_csv(TABLES / name, try_parse_dates=True, schema_overrides=string_columns)
        frame.write_parquet(tmp_path / name.replace(".csv", ".parquet"))
    assert read_source(tmp_path).journeys == expected_journeys


def test_rejects_numeric_parquet_codes(tmp_path):
    write_files(tmp_path, {name: REFERENCE_FILES[name] for name in ("patients.csv", "visits.csv")})
    pl.DataFrame({"patient_id": ["001"], "kind": ["diagnosis"], "code": [389]}).write_parquet(
        tmp_path / "events.parquet"
    )
    with pytest.raises(InputError, match="loses its zeros"):
        read_source(tmp_path)


@pytest.mark.parametrize(
    ("name", "transform", "expected_message"),
    [
        (
            "patients.csv",
            lambda text: re.sub(ISO_DATE, r"05/\2/\1", text),
            "row \\d: .*day or month could be first",
        ),
        (
            "patients.csv",
            lambda text: text.replace("1948-06-19", "19/06/1948").replace(
                "2026-04-23", "04/23/2026"
            ),
            "some dates have the day first",
        ),
        (
            "patients.csv",
            lambda text: text.replace("1948-06-19", "19/06/48"),
            "row 2: birth_date: the year has two digits",
        ),
        (
            "patients.csv",
            lambda text: text.replace("002", "001"),
            "row 3: an earlier row has the same patient id",
        ),
        (
            "events.csv",
            lambda text: text.replace("1.7", '"1,700"').replace("4.25", "4"),
            "row 5: value: .*decimals or for thousands",
        ),
        (
            "events.csv",
            lambda text: text.replace("1.7", '"1,7"'),
            "row 5: value: the column's decimal mark",
        ),
        (
            "events.csv",
            lambda text: text.replace("1.7", "1,7"),
            "row 5: 10 fields, but the header has 9",
        ),
        (
            "events.csv",
            lambda text: text.replace("medication", "potion"),
            "row 4: kind: Should be one of",
        ),
        (
            "events.csv",
            lambda text: text.replace("true", "maybe", 1),
            "row 2: primary: should be true or false",
        ),
        ("events.csv", lambda text: text.replace("E11.9", ""), "row 6: code"),
        (
            "visits.csv",
            lambda text: text.replace("2026-03-21", "2026-03-32"),
            "row 4: end: Input should be a real date",
        ),
        (
            "visits.csv",
            make_header_transform(lambda line: line.replace(",end,", ",finish,")),
            "missing required columns: end",
        ),
    ],
)
def test_invalid_or_ambiguous_value_error_includes_file_and_row(
    tmp_path, name, transform, expected_message
):
    with pytest.raises(InputError, match=f"{name}.*{expected_message}"):
        read_transformed_tables(tmp_path, transform, [name])


@pytest.mark.parametrize(
    ("standard_name", "site_name"),
    [("type", "visit_type"), ("death_date", "date_of_death"), ("system", "sytem")],
)
def test_rejects_misspelled_column(tmp_path, standard_name, site_name):
    with pytest.raises(InputError, match=f"is the column {site_name} meant as {standard_name}"):
        read_transformed_tables(
            tmp_path, make_header_transform(lambda line: line.replace(standard_name, site_name))
        )


def test_layout_overrides_names_values_and_date_order(tmp_path, expected_journeys):
    layout = """date_order = "day-first"
        files.visits = "encounters"
        columns.visits = { start = "Admit Time", type = "class" }
        values.type = { IP = "inpatient" }"""
    visits = (
        REFERENCE_FILES["visits.csv"]
        .replace("start", "Admit Time")
        .replace("type", "class")
        .replace("inpatient", "IP")
    )
    files = REFERENCE_FILES | {
        "layout.toml": layout,
        "encounters.csv": re.sub(ISO_DATE, r"\3/\2/\1", visits),
        "visits.csv": "",
    }
    assert read_source(write_files(tmp_path, files)).journeys == expected_journeys


def test_counts_every_skipped_row(tmp_path):
    extra_rows = (
        "999,a,lab,2160-0,,,,,\n001,,lab,2160-0,,,,,\n001,a,medication,aspirin,,two tablets,,,\n"
    )
    contents = read_transformed_tables(
        tmp_path,
        lambda text: text + extra_rows,
        ["events.csv"],
        **{"patients.csv": REFERENCE_FILES["patients.csv"] + "003,1970,,,\n"},
    )
    assert contents.set_aside == {
        "events of no known patient": 1,
        "events with no time and no known visit": 1,
        "values that are no number": 1,
        "patients with no visit": 1,
    }


def test_reads_labels(tmp_path):
    labels = "patient_id,task,as_of,value\n001,sepsis,2026-01-13 09:30,0\n002,sepsis,2026-03-14 22:10,Yes\n"
    journeys = read_transformed_tables(tmp_path, str, **{"labels.csv": labels}).journeys
    assert [label.value for journey in journeys.values() for label in journey.labels] == [
        False,
        True,
    ]
