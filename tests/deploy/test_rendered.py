"""Run the chart's containers as local processes, with directories as their volumes."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml

from app import DEMO_BUNDLE_PATH
from app.settings import Settings
from behrt.artifacts.artifact import Bundle
from behrt.inference.session import CUDA_UNAVAILABLE_MESSAGE
from tests.deploy.chart import (
    CPU_ARGUMENTS,
    FULL_VALUES,
    MINIMAL_VALUES,
    get_pod_spec,
    render_chart,
    run_helm,
)
from tests.journeys import generate_journeys, load_example, write_jsonl
from tests.processes import ROOT, create_certificate, find_free_port, wait_until

SECRET = {"api-keys": "old-key, new-key", "metrics-key": "watcher"}


def start_container(container, root, port=0, **options):
    """Run the container's command on loopback, with its mounts under `root`."""
    mounts = "|".join(mount["mountPath"] for mount in container["volumeMounts"])

    def rewrite_for_localhost(text):
        text = re.sub(r"0\.0\.0\.0|behrt-risk(?=:)", "127.0.0.1", text)
        text = re.sub(r"\b8000$", str(port), text)
        return re.sub(rf"(^|=)({mounts})(?=/|$)", rf"\1{root}\2", text)

    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "OMP_NUM_THREADS": "1"}
    for variable in container.get("env", ()):
        secret = variable.get("valueFrom", {}).get("secretKeyRef")
        env[variable["name"]] = (
            SECRET[secret["key"]] if secret else rewrite_for_localhost(variable["value"])
        )
    command = [*container["command"], *map(rewrite_for_localhost, container.get("args", ()))]
    return subprocess.Popen(command, env=env, cwd=ROOT, **options)


def test_server_passes_its_probes_and_helm_test(tmp_path):
    manifests, port = (
        render_chart(FULL_VALUES, *CPU_ARGUMENTS, "--set", "options.drain-seconds=2"),
        find_free_port(),
    )
    (container,) = get_pod_spec(manifests["Deployment"])["containers"]
    shutil.copytree(DEMO_BUNDLE_PATH, tmp_path / "models/v1")
    ssl_context = ssl.create_default_context(cafile=create_certificate(tmp_path / "tls")[0])
    client = httpx.Client(verify=ssl_context, trust_env=False)

    def get_probe_status(name):
        action = container[f"{name}Probe"]["httpGet"]
        assert container["ports"] == [{"name": action["port"], "containerPort": 8000}]
        try:
            return client.get(f"{action['scheme']}://127.0.0.1:{port}{action['path']}").status_code
        except httpx.TransportError:
            return None

    with start_container(container, tmp_path, port) as server:
        try:
            wait_until(lambda: get_probe_status("startup") == 200)
            assert get_probe_status("readiness") == 200
            assert get_probe_status("liveness") == 200
            assert (
                start_container(manifests["Pod"]["spec"]["containers"][0], tmp_path, port).wait()
                == 0
            )

            (endpoint,) = manifests["ServiceMonitor"]["spec"]["endpoints"]
            metrics_key = SECRET[endpoint["authorization"]["credentials"]["key"]]
            headers = {"Authorization": f"Bearer {metrics_key}"}
            url = f"{endpoint['scheme']}://127.0.0.1:{port}"
            assert (
                "behrt_journeys_total 2.0"
                in client.get(url + endpoint["path"], headers=headers).text
            )
            assert (
                client.post(f"{url}/predict", json=load_example(), headers=headers).status_code
                == 401
            )

            server.terminate()
            wait_until(lambda: get_probe_status("readiness") == 503)
            assert get_probe_status("liveness") == 200
            server.wait(30)
        finally:
            server.kill()
    assert start_container(manifests["Pod"]["spec"]["containers"][0], tmp_path, port).wait() == 1


def test_gpu_values_do_not_fall_back_to_cpu(tmp_path):
    (container,) = get_pod_spec(render_chart(MINIMAL_VALUES)["Deployment"])["containers"]
    container["env"].append({"name": "CUDA_VISIBLE_DEVICES", "value": ""})
    shutil.copytree(DEMO_BUNDLE_PATH, tmp_path / "models/v1")
    with start_container(container, tmp_path, stderr=subprocess.PIPE, text=True) as server:
        assert CUDA_UNAVAILABLE_MESSAGE in server.communicate(timeout=60)[1]


def test_training_job_exports_a_bundle_and_skips_finished_training(tmp_path):
    args = ["--size", "tiny", "--architecture", "behrt", "--epochs", 0.2, "--pretrain-epochs", 0]
    training = FULL_VALUES["training"] | {"dataPath": "a b.jsonl", "args": args}
    pod = get_pod_spec(render_chart(MINIMAL_VALUES | {"training": training}, *CPU_ARGUMENTS)["Job"])
    (tmp_path / "data").mkdir()
    write_jsonl(tmp_path / "data/a b.jsonl", generate_journeys(150))
    for container in (*pod["initContainers"], *pod["initContainers"], *pod["containers"]):
        assert start_container(container, tmp_path).wait() == 0
    assert Bundle(tmp_path / "models/v2").card.name == "v2"


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"auth": MINIMAL_VALUES["auth"]}, "exactly one of model.existingClaim"),
        (MINIMAL_VALUES | {"demo": True}, "exactly one of model.existingClaim"),
        ({"demo": True}, "auth.existingSecret"),
        (MINIMAL_VALUES | {"ingress": {"enabled": True, "host": "risk.test"}}, "ingress.tlsSecret"),
        (MINIMAL_VALUES | {"training": {"enabled": True}}, "training.dataClaim"),
        (MINIMAL_VALUES | {"replica": 2}, "replica"),
        (MINIMAL_VALUES | {"options": {"api-keys": "in-the-open"}}, "api-keys"),
    ],
)
def test_unsafe_or_misspelled_values_are_rejected(values, expected_message):
    result = run_helm("template", "risk", values)
    assert result.returncode == 1
    assert expected_message in result.stderr


def test_network_policy_denies_egress_and_allows_only_gateway_ingress():
    gateway = {"namespaceSelector": {"matchLabels": {"role": "gateway"}}}
    gateway_values = {"demo": True, "auth": {"behindGateway": True}}
    for values, peers in (({}, []), ({"networkPolicy": {"from": [gateway]}}, [gateway])):
        policy = render_chart(gateway_values | values)["NetworkPolicy"]["spec"]
        assert policy["egress"] == []
        assert "Egress" in policy["policyTypes"]
        assert policy["ingress"][0]["from"][1:] == peers


def test_chart_matches_the_package_version_and_settings():
    chart, schema = (
        yaml.safe_load((ROOT / "helm" / filename).read_text())
        for filename in ("Chart.yaml", "values.schema.json")
    )
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == version
    assert chart["appVersion"] == version
    managed_options = {
        "model",
        "demo",
        "host",
        "port",
        "device",
        "behind-gateway",
        "tls-cert",
        "tls-key",
    }
    user_options = {
        *schema["properties"]["options"]["propertyNames"]["enum"],
        "api-keys",
        "metrics-keys",
    }
    assert user_options | managed_options == {
        name.replace("_", "-") for name in Settings.model_fields
    }


@pytest.mark.parametrize("hosts", [["a.test", "b.test"], "a.test,b.test"])
def test_allowed_hosts_include_the_service_that_helm_test_calls(hosts):
    manifests = render_chart(MINIMAL_VALUES | {"options": {"allowed-hosts": hosts}})
    (container,) = get_pod_spec(manifests["Deployment"])["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    settings = Settings(demo=True, allowed_hosts=variables["BEHRT_ALLOWED_HOSTS"])
    assert {"a.test", "b.test", manifests["Service"]["metadata"]["name"]} < {
        *settings.allowed_hosts
    }
