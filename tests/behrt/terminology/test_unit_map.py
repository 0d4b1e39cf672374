import pytest

from behrt.terminology.unit_map import UnitMapError, UnitRule, parse_unit_map

ROW = {"system": "local", "code": "t", "unit": "Deg X", "to_unit": "Cel", "factor": "2"}


def parse_rows(*rows):
    return parse_unit_map(rows, "{}:{}".format)


def test_repeated_row_gives_one_normalized_rule():
    row = ROW | {"offset": "-1.5"}
    assert parse_rows(row, row) == [UnitRule("local:t", "degx", "cel", 2, -1.5)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"factor": "0"}, "Row 3: factor"),
        ({"factor": "nan"}, "Row 3: factor"),
        ({"factor": None}, "Row 3: factor"),
        ({"offset": "x"}, "Row 3: offset"),
        ({"ofset": "1"}, "named offset"),
        ({"code": " "}, "Row 3: code"),
        ({"factor": "3"}, "Row 3: an earlier row"),
    ],
)
def test_invalid_row_is_named(change, message):
    with pytest.raises(UnitMapError, match=message):
        parse_rows(ROW, ROW | change)


def test_missing_columns_are_named():
    with pytest.raises(UnitMapError, match="to_unit, factor"):
        parse_rows({"system": "", "code": "t", "unit": "g"})
