"""Checks of the attributions. Each prints its results and returns whether it meets its target."""

import math
import time
from random import Random

import numpy as np
from scipy.stats import spearmanr

from behrt.explain.explainer import Explainer
from behrt.inference.scorer import Scorer
from behrt.schema.prediction import Explanation
from behrt.sources.synthetic import SyntheticSource
from behrt.sources.synthetic.parameters import PARAMETERS
from benchmarks.explanations.cases import (
    ExplanationCase,
    iter_live_discharges,
    list_removable_entries,
    sample_cases,
)
from benchmarks.explanations.gradient_shap import GradientShapBaseline

_CONVERGED_STEPS_PER_REFERENCE = 512
_BASELINE_SAMPLE_COUNT = 256
_MAX_ABLATED_ENTRIES = 60


def check_convergence(scorer: Scorer, data: str, count: int) -> bool:
    explainer, errors, residuals = Explainer(scorer.artifact), [], []
    for case in sample_cases(scorer, data, count):
        explanation = case.compute_explanation(explainer)
        actual = _extract_attributions(explanation)
        expected = _extract_attributions(
            case.compute_explanation(explainer, _CONVERGED_STEPS_PER_REFERENCE)
        )
        errors.append(np.abs(actual - expected).sum() / np.abs(expected).sum())
        residuals.append(abs(explanation["residual"]) / np.abs(actual).sum())
    for name, values in (("Error against converged values", errors), ("Residual", residuals)):
        print(f"{name}: median {np.median(values):.2%}, maximum {max(values):.2%} of {len(values)}")
    return bool(max(errors) < 0.10 and max(residuals) < 0.02)


def _extract_attributions(explanation: Explanation) -> np.ndarray:
    entries = sorted(
        explanation["entries"], key=lambda entry: (entry["path"], entry["description"])
    )
    return np.array([entry["attribution"] for entry in entries])


def compare_with_gradient_shap(scorer: Scorer, data: str, count: int) -> bool:
    explainer, cohort = Explainer(scorer.artifact), sample_cases(scorer, data, 300)
    baseline = GradientShapBaseline(explainer, cohort)
    np.random.seed(0)
    # Warm up both methods.
    cohort[-1].compute_explanation(explainer)
    baseline.compute_attributions(cohort[-1], 2)
    rows = [_compare_methods(case, explainer, baseline) for case in cohort[:count]]
    seconds, baseline_seconds, sample_count, *correlations = np.nanmean(rows, axis=0)
    print(
        f"Mean seconds over {len(rows)} journeys: ours {seconds:.2f}, "
        f"GradientShap {baseline_seconds:.2f}, ratio {seconds / baseline_seconds:.3f}\n"
        f"Spearman correlation with leave-one-out effects: ours {correlations[0]:.2f}, "
        f"GradientShap in equal time ({sample_count:.0f} samples) {correlations[1]:.2f}, "
        f"GradientShap at {_BASELINE_SAMPLE_COUNT} samples {correlations[2]:.2f}"
    )
    return bool(seconds <= baseline_seconds / 5 and correlations[0] >= correlations[1])


def _compare_methods(
    case: ExplanationCase, explainer: Explainer, baseline: GradientShapBaseline
) -> tuple[float, ...]:
    """Return both methods' seconds, the equal-time sample count, and three rank correlations."""
    start_time = time.perf_counter()
    explanation = case.compute_explanation(explainer)
    seconds = time.perf_counter() - start_time
    full_attributions = baseline.compute_attributions(case, _BASELINE_SAMPLE_COUNT)
    baseline_seconds = time.perf_counter() - start_time - seconds
    sample_count = math.ceil(_BASELINE_SAMPLE_COUNT * seconds / baseline_seconds)
    equal_time_attributions = baseline.compute_attributions(case, sample_count)

    entries = list_removable_entries(explanation)
    entries = Random(0).sample(entries, min(_MAX_ABLATED_ENTRIES, len(entries)))
    effects = [case.compute_ablation_effect([entry]) for entry in entries]
    correlations = [
        spearmanr(attributions, effects, nan_policy="omit").statistic
        for attributions in (
            [entry["attribution"] for entry in entries],
            [equal_time_attributions[entry["path"]] for entry in entries],
            [full_attributions[entry["path"]] for entry in entries],
        )
    ]
    return seconds, baseline_seconds, sample_count, *correlations


def check_causal_recovery(scorer: Scorer, _data: str, count: int) -> bool:
    """A cause is a diagnosis whose condition raises the outcome's rate in the generator."""
    explainer, random, meets_target = Explainer(scorer.artifact), Random(0), True
    discharges = iter_live_discharges(SyntheticSource(20 * count, seed=2), scorer)
    last_discharges = {journey.patient_id: journey for journey in discharges}.values()
    print("| Task | Patients | A cause in the top three | Effect: top three | Effect: any three |")
    for task, causal_codes in _list_causal_codes().items():
        all_cases = (ExplanationCase(scorer, journey, task) for journey in last_discharges)
        cases = [case for case in all_cases if case.is_explainable]
        top_decile = sorted(cases, key=lambda case: -case.probability)[: len(cases) // 10]
        rows = [_evaluate_top_reasons(case, explainer, causal_codes, random) for case in top_decile]
        hit_rate, top_effect, random_effect = np.nanmean(rows, axis=0)
        print(
            f"| `{task}` | {len(rows)} | {hit_rate:.1%} | {top_effect:.2f} | {random_effect:.2f} |"
        )
        meets_target &= bool(hit_rate >= 0.9 and top_effect > random_effect)
    return meets_target


def _list_causal_codes() -> dict[str, set[str]]:
    conditions = PARAMETERS["conditions"] | PARAMETERS["causes"]
    rate_ratios_by_task = {
        "mortality": PARAMETERS["death"],
        "onset_depression": conditions["depression"]["onset"],
        "onset_ischaemic_heart_disease": conditions["coronary_disease"]["onset"],
        "onset_movement_disorder": conditions["parkinsonism"]["onset"],
    }
    return {
        task: {
            code
            for name, rate_ratio in rate_ratios.items()
            if name in conditions and rate_ratio > 1
            for code in conditions[name]["codes"]
        }
        for task, rate_ratios in rate_ratios_by_task.items()
    }


def _evaluate_top_reasons(
    case: ExplanationCase, explainer: Explainer, causal_codes: set[str], random: Random
) -> tuple[bool, float, float]:
    """Return whether a cause is in the top three, and the top and random ablation effects."""
    explanation = case.compute_explanation(explainer)
    has_cause = any(
        entry["code"] in causal_codes and entry["attribution"] > 0
        for entry in explanation["entries"][:3]
    )
    entries = list_removable_entries(explanation)
    top_entries = sorted(entries, key=lambda entry: -entry["attribution"])[:3]
    random_entries = random.sample(entries, len(top_entries))
    top_effect, random_effect = map(case.compute_ablation_effect, (top_entries, random_entries))
    return has_cause, top_effect, random_effect
