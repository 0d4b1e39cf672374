import json

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle
from tests.processes import run_module
from training.analysis.code_map import write_code_map


def test_clustering_recovers_the_simulated_cancer_types(tmp_path):
    arguments = (
        "--model",
        DEMO_BUNDLE_PATH,
        "--data",
        "demo:4000",
        "--codes",
        "C00-C76",
        "--out",
        tmp_path,
    )
    result = run_module("training.cluster", *arguments)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    clusters = {cluster["condition"]["code"]: cluster for cluster in reversed(report["clusters"])}
    assert {"C18", "C25", "C34", "C50"} <= clusters.keys()
    for code in ("C25", "C34", "C50"):
        assert clusters[code]["condition"]["share"] > 0.9 and clusters[code]["purity"] > 0.85
    assert clusters["C25"]["outcomes"]["mortality"] > clusters["C50"]["outcomes"]["mortality"]
    mortality_rates = [
        subgroup["outcomes"]["mortality"] for subgroup in clusters["C34"]["subgroups"]
    ]
    assert max(mortality_rates) > 2 * min(mortality_rates)
    assert "synthetic-" not in (tmp_path / "report.html").read_text()


def test_code_map_groups_codes_by_chapter(tmp_path):
    code_map = write_code_map(Bundle(DEMO_BUNDLE_PATH), tmp_path)
    assert code_map.panels["Descriptions, projected"].same_chapter > 2 * code_map.by_chance
    assert "circulatory" in code_map.chapters["9"]
    assert (tmp_path / "report.html").read_text().count("<svg") == 2
