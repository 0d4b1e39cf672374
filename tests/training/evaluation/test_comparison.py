import numpy as np
import pytest

from behrt.artifacts.artifact import Checkpoint
from behrt.errors import InputError
from tests.journeys import generate_labeled_cohort, write_jsonl
from training.evaluation.comparison import compare_models
from training.options import TrainingOptions


def test_comparison_evaluates_all_models_on_the_same_examples(language_model, tmp_path, capsys):
    data = write_jsonl(tmp_path / "data.jsonl", generate_labeled_cohort(400))
    options = TrainingOptions(
        str(data), tmp_path / "out", size="tiny", epochs=0.2, pretrain_epochs=0.1
    )
    metrics_by_model = compare_models(options, [language_model]).tasks["sepsis"]
    assert len(metrics_by_model) == 11
    assert len({(metrics.moments, metrics.events) for metrics in metrics_by_model.values()}) == 1
    assert "NoEmbProj" in (options.out / "report.html").read_text()
    unprojected = Checkpoint(options.out / "checkpoints/noembproj")
    np.testing.assert_array_equal(unprojected.knowledge, unprojected.load_vectors())

    capsys.readouterr()
    assert compare_models(options, [language_model]).tasks["sepsis"] == metrics_by_model
    assert "Fine-tuning" not in capsys.readouterr().err
    with pytest.raises(InputError, match="other options"):
        compare_models(options, ["another"])
