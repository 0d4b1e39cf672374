"""Exit 1 unless a bundle clearly outperforms age and sex on its synthetic test patients."""

import sys
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from behrt.artifacts.artifact import Bundle
from behrt.sources.detection import open_source
from benchmarks.serving.workload import SYNTHETIC_TRAINING_DATA
from training.evaluation.dataset import EvaluationDataset
from training.evaluation.metrics import select_known_labels

_TASK = "mortality"
_MIN_AUROC_LEAD = 0.05


def main() -> None:
    bundle = Bundle(Path(sys.argv[1]))
    dataset = EvaluationDataset(open_source(SYNTHETIC_TRAINING_DATA), bundle)
    examples = dataset.score_splits({"test"})["test"].examples
    task_index = list(bundle.tasks).index(_TASK)
    is_known, known_labels = select_known_labels(bundle.tasks[_TASK], examples.outcomes, task_index)
    examples, labels = examples[is_known], known_labels.is_positive
    demographics = np.c_[examples.ages, examples.sexes == "male"]
    baseline = LogisticRegression().fit(demographics, labels)
    baseline_auroc = roc_auc_score(labels, baseline.decision_function(demographics))
    auroc = roc_auc_score(labels, examples.risks[:, task_index])
    print(f"Test AUROC for {_TASK}: {auroc:.3f}, against {baseline_auroc:.3f} for age and sex")
    if auroc < baseline_auroc + _MIN_AUROC_LEAD:
        sys.exit(f"The model's AUROC exceeds that of age and sex by less than {_MIN_AUROC_LEAD}")


if __name__ == "__main__":
    main()
