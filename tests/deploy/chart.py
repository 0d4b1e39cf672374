"""Run Helm on the chart."""

import json
import subprocess

import yaml

from tests.processes import ROOT

TOOLS_DIRECTORY, NAMESPACE = ROOT / ".tools/bin", "clinical"
CPU_ARGUMENTS = ("--values", ROOT / "helm/values-cpu.yaml")
MINIMAL_VALUES = {
    "model": {"existingClaim": "models", "path": "v1"},
    "auth": {"existingSecret": "keys"},
}
FULL_VALUES = MINIMAL_VALUES | {
    "tls": {"existingSecret": "tls"},
    "options": {"max-journey-bytes": 20_000_000, "fhir-servers": ["https://ehr.test/fhir"]},
    "autoscaling": {"enabled": True},
    "ingress": {"enabled": True, "host": "risk.test", "tlsSecret": "public"},
    "networkPolicy": {"egress": [{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}},
    "training": {"enabled": True, "dataClaim": "records", "bundle": "v2", "args": ["--epochs", 1]},
}


def run_helm(subcommand, release, values, *arguments):
    command = [
        TOOLS_DIRECTORY / "helm",
        subcommand,
        release,
        ROOT / "helm",
        "-n",
        NAMESPACE,
        *arguments,
        "--values",
        "-",
    ]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render_chart(values, *arguments):
    """Return the last rendered manifest of each kind."""
    result = run_helm("template", "behrt-risk", values, *arguments)
    assert result.returncode == 0, result.stderr
    manifests = yaml.safe_load_all(result.stdout)
    return {manifest["kind"]: manifest for manifest in manifests if manifest}


def get_pod_spec(workload):
    return workload["spec"]["template"]["spec"]
