"""int8 is the default only after a check on validation patients."""

import pytest

from behrt.artifacts.artifact import Bundle
from behrt.inference.precisions import load_engine
from behrt.sources.detection import open_source
from model_export.bundle import export_bundle
from tests.journeys import generate_journeys, write_jsonl


@pytest.fixture(scope="module")
def site_data(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("site") / "data.jsonl", generate_journeys(300))


@pytest.fixture(scope="module")
def site_checkpoint(finetune, site_data):
    return finetune(site_data, architecture="behrt")


@pytest.mark.parametrize(("has_data", "expected"), [(False, "fp32"), (True, "int8")])
def test_int8_is_the_default_only_with_data(
    site_checkpoint, site_data, tmp_path, capsys, has_data, expected
):
    source = open_source(str(site_data)) if has_data else None
    export_bundle(site_checkpoint.directory, tmp_path / "bundle", source)
    bundle = Bundle(tmp_path / "bundle")
    assert bundle.has_graph("int8")
    assert load_engine(bundle, "cpu").precision == expected
    assert ("int8 is kept but is not the default" in capsys.readouterr().err) != has_data
