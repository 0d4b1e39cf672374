"""An output never replaces an input."""

from argparse import Namespace

import pytest

from behrt.cli import list_input_paths
from behrt.errors import InputError
from behrt.system.atomic_write import check_inputs_preserved


@pytest.mark.parametrize(
    "name",
    [
        "codes.csv",
        "units.csv",
        "bundle",
        "bundle/card.json",
        "data/link.csv",
        "target.csv",
        "b.csv",
    ],
)
def test_every_input_is_refused_as_the_output(tmp_path, name):
    for directory in ("bundle", "data"):
        (tmp_path / directory).mkdir()
    for filename in ("codes.csv", "units.csv", "bundle/card.json", "target.csv", "b.csv", "a.csv"):
        (tmp_path / filename).touch()
    (tmp_path / "data/link.csv").symlink_to(tmp_path / "target.csv")
    (tmp_path / "data/layout.toml").write_text('[files]\nevents = "../b.csv"')
    arguments = Namespace(
        data=str(tmp_path / "data"),
        layout=None,
        model=tmp_path / "bundle",
        code_map=tmp_path / "codes.csv",
        unit_map=tmp_path / "units.csv",
        out=tmp_path / name,
    )
    check_inputs_preserved(tmp_path / "a.csv", *list_input_paths(arguments))
    with pytest.raises(InputError, match="choose another --out"):
        check_inputs_preserved(arguments.out, *list_input_paths(arguments))
