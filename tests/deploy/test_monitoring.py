"""Validate the metrics, the alerts and the dashboard's queries with promtool."""

import json
import re
import subprocess

import pytest
import yaml

from tests.deploy.chart import FULL_VALUES, NAMESPACE, TOOLS_DIRECTORY, render_chart
from tests.journeys import load_example
from tests.processes import run_server

PREDICT_SERIES = 'behrt_requests_total route="/predict",status='
HEALTHY_SERIES = {
    "up": "1+0x200",
    PREDICT_SERIES + '"200"': "0+100x200",
    'behrt_model_info version="a"': "1+0x200",
    "behrt_dropped_log_lines_total": "0+0x200",
    'behrt_stage_seconds_bucket stage="queue",le="0.1"': "0+100x200",
    'behrt_stage_seconds_bucket stage="queue",le="10"': "0+100x200",
    'behrt_stage_seconds_bucket stage="queue",le="+Inf"': "0+100x200",
    'behrt_scores_total task="mortality",band="0.1"': "0+80x200",
    'behrt_scores_total task="mortality",band="1.0"': "0+20x200",
    'behrt_training_scores_ratio task="mortality",band="0.1"': "0.75+0x200",
    'behrt_training_scores_ratio task="mortality",band="1.0"': "0.25+0x200",
    'behrt_entries_total kind="labs"': "0+1000x200",
    'behrt_unknown_entries_total kind="labs"': "0+350x200",
    'behrt_training_unknown_ratio kind="labs"': "0.3+0x200",
    "behrt_journeys_total": "0+100x200",
    "behrt_truncated_journeys_total": "0+15x200",
    "behrt_training_truncated_ratio": "0.1+0x200",
    'behrt_withheld_scores_total task="mortality"': "0+4x200",
}
SERIES_BY_ALERT = {
    "BehrtDown": {"up": "0+0x200"},
    "BehrtFailing": {PREDICT_SERIES + '"503"': "0+3x200"},
    "BehrtOverloaded": {PREDICT_SERIES + '"429"': "0+10x200"},
    "BehrtRefusingInput": {PREDICT_SERIES + '"422"': "0+50x200"},
    "BehrtSlow": {'behrt_stage_seconds_bucket stage="queue",le="0.1"': "0+50x200"},
    "BehrtMixedModels": {'behrt_model_info version="b"': "1+0x200"},
    "BehrtAuditLinesLost": {"behrt_dropped_log_lines_total": "0+1x200"},
    "BehrtScoresDrifted": {'behrt_scores_total task="mortality",band="1.0"': "0+200x200"},
    "BehrtUnknownCodes": {'behrt_unknown_entries_total kind="labs"': "0+500x200"},
    "BehrtTruncating": {"behrt_truncated_journeys_total": "0+30x200"},
    "BehrtWithholding": {'behrt_withheld_scores_total task="mortality"': "0+7x200"},
}


def run_promtool(*arguments, **options):
    result = subprocess.run(
        [TOOLS_DIRECTORY / "promtool", *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def manifests():
    return render_chart(FULL_VALUES)


def test_alerts_fire_only_on_their_conditions(manifests, tmp_path):
    rules = manifests["PrometheusRule"]["spec"]
    assert [rule["alert"] for rule in rules["groups"][0]["rules"]] == [*SERIES_BY_ALERT]

    def build_series(name, values):
        metric, _, labels = name.partition(" ")
        job = manifests["Service"]["metadata"]["name"]
        target_labels = f'job="{job}",namespace="{NAMESPACE}"'
        return {"series": f"{metric}{{{target_labels},{labels}}}", "values": values}

    def build_test_case(overrides, *alerts):
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "2h",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
        }
        inputs = [
            build_series(name, values) for name, values in (HEALTHY_SERIES | overrides).items()
        ]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}

    tests = [
        build_test_case({}),
        *(build_test_case(overrides, alert) for alert, overrides in SERIES_BY_ALERT.items()),
    ]
    (tmp_path / "rules").write_text(yaml.safe_dump(rules))
    (tmp_path / "tests").write_text(yaml.safe_dump({"rule_files": ["rules"], "tests": tests}))
    run_promtool("test", "rules", tmp_path / "tests")


def test_server_exports_valid_metrics_for_every_query(manifests, trained, tmp_path):
    with run_server("--model", trained()[1].directory, "--workers", 1) as server:
        server.post("/predict", json=load_example())
        run_promtool("check", "metrics", input=(metrics := server.get("/metrics").text))
    (dashboard,) = map(json.loads, manifests["ConfigMap"]["data"].values())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries = [query.replace("$__rate_interval", "5m") for query in queries]
    rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "panels").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    run_promtool("check", "rules", tmp_path / "panels")
    queried_metrics = {*re.findall(r"behrt_\w+", f"{queries} {manifests['PrometheusRule']}")}
    assert len(queried_metrics) > 10
    assert queried_metrics <= {*re.findall(r"^behrt_\w+", metrics, re.MULTILINE)}
