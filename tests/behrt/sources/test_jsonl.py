import gzip
import json

import pytest

from behrt.errors import InputError
from behrt.sources.detection import open_source
from tests.journeys import load_example, write_jsonl


def test_accepts_byte_order_mark_crlf_empty_lines_and_gzip(tmp_path):
    reference_path = write_jsonl(tmp_path / "clean.jsonl", [load_example()] * 2)
    text = "\ufeff" + reference_path.read_text().replace("\n", "\r\n\r\n")
    (variant_path := tmp_path / "OTHER.JSONL.GZ").write_bytes(gzip.compress(text.encode()))
    assert [*open_source(str(variant_path))] == [*open_source(str(reference_path))] != []


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_accepts_windows_encodings(tmp_path, encoding):
    line = json.dumps(load_example() | {"patient_id": "M\u00fcller"}, ensure_ascii=False)
    (path := tmp_path / "journeys.jsonl").write_text(line, encoding=encoding)
    assert [journey.patient_id for journey in open_source(str(path))] == ["M\u00fcller"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"\n" + json.dumps(load_example() | {"sex": "Secret"}).encode(), "line 2: sex"),
        (b'{"patient_id": "Secret"', "line 1: Not valid JSON"),
        (json.dumps([load_example()], indent=2).encode(), "each whole journey on one line"),
        (b'{"patient_id": "Secret\x81"}', "not UTF-8"),
    ],
)
def test_invalid_file_error_includes_line_and_cause(tmp_path, content, expected_message):
    (path := tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.jsonl.*{expected_message}") as raised:
        list(open_source(str(path)))
    assert "Secret" not in str(raised.value)
