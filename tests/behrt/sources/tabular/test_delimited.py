"""Delimited text gives the same rows and row numbers wherever its blocks end."""

import pytest

from behrt.errors import InputError
from behrt.sources.tabular import delimited


@pytest.fixture(params=[24, 2**20], ids=["many blocks", "one block"], autouse=True)
def block_size(request, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_SIZE", request.param)


def read_rows(directory, content):
    (path := directory / "table.csv").write_bytes(content)
    batches = delimited.DelimitedFile(path, ("id", "text")).iter_batches()
    return [row for batch in batches for row in batch.fill_null("").rows()]


@pytest.mark.parametrize(
    ("content", "expected_rows"),
    [
        (b'id,text\n1,"a,""b"""\n,\n2,\n', [("1", 'a,"b"', 2), ("2", "", 4)]),
        (
            b'id,text\n1,"a\n\nlong\nnote\nhere"\n2,b',
            [("1", "a\n\nlong\nnote\nhere", 2), ("2", "b", 7)],
        ),
        (b'id,text\n1,5" tube\n2,6" tube\n', [("1", '5" tube', 2), ("2", '6" tube', 3)]),
        (b"id,text\r1,a\r\r2,b\r", [("1", "a", 2), ("2", "b", 4)]),
        (b"id,text\n1,a\nid,text\n2,b\0\n", [("1", "a", 2), ("2", "b", 4)]),
        (b"id,text\n--,----\n1,a\n\n(1 row affected)\n", [("1", "a", 3)]),
        (b" id | text\n----+-----\n 1|a\n(1 row)\n", [("1", "a", 3)]),
        (b"id,text\n1,a\n2,b\n\n2 rows selected.\n", [("1", "a", 2), ("2", "b", 3)]),
        (b"id,text", []),
    ],
)
def test_rows_keep_their_line_numbers(tmp_path, content, expected_rows):
    assert read_rows(tmp_path, content) == expected_rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["µmol/L", "°C", "Müller \u2013 5 €"])
def test_encoding_is_detected_after_ascii_rows(tmp_path, encoding, text):
    content = ("id,text\r\n" + "1,a\r\n" * 40 + f"2,{text}\r\n").encode(encoding)
    assert read_rows(tmp_path, content)[-1] == ("2", text, 42)


@pytest.mark.parametrize(
    "text", ["\u7574\u52d2\u61c2", "\u0412\u0435\u0437\u0430", "29 \u2103 \u2705", "\u00c2\u00b5"]
)
def test_valid_utf_8_is_never_read_as_another_encoding(tmp_path, text):
    assert read_rows(tmp_path, f"id,text\n1,{text * 9}\n".encode()) == [("1", text * 9, 2)]


@pytest.mark.parametrize(
    ("last_line", "expected_message"),
    [
        (b"3", "1 fields"),
        (b"3,1,7", "3 fields"),
        (b"3,a,", "3 fields"),
        (b'3,"a', "unexpected end"),
    ],
)
def test_shifted_or_truncated_row_stops(tmp_path, last_line, expected_message):
    with pytest.raises(InputError, match=f"table.csv, row 12: {expected_message}"):
        read_rows(tmp_path, b"id,text\n" + b"1,a\n" * 10 + last_line)
