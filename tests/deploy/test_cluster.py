"""The chart against a real API server, in a namespace at the restricted Pod Security level."""

import pytest

from tests.deploy.chart import (
    CPU_ARGUMENTS,
    FULL_VALUES,
    MINIMAL_VALUES,
    NAMESPACE,
    render_chart,
    run_helm,
)
from tests.processes import wait_until

PODS_PATH = f"/api/v1/namespaces/{NAMESPACE}/pods"


def deploy_release(cluster, subcommand, release, values, *arguments):
    result = run_helm(subcommand, release, values, "--kubeconfig", cluster.kubeconfig, *arguments)
    assert result.returncode == 0, result.stderr


def list_pod_specs(cluster, release, component="server"):
    selector = f"app.kubernetes.io/instance={release},app.kubernetes.io/component={component}"
    pods = cluster.get(PODS_PATH, params={"labelSelector": selector}).json()["items"]
    return [pod["spec"] for pod in pods]


def list_bundle_paths(cluster, release):
    pods = list_pod_specs(cluster, release)
    variables = [variable for pod in pods for variable in pod["containers"][0]["env"]]
    return sorted(variable["value"] for variable in variables if variable["name"] == "BEHRT_MODEL")


def test_gpu_upgrade_stops_the_old_pod_first(cluster):
    deploy_release(cluster, "install", "gpu", MINIMAL_VALUES)
    (pod,) = wait_until(lambda: list_pod_specs(cluster, "gpu"))
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert pod["runtimeClassName"] == "nvidia"
    assert list(pod["nodeSelector"]) == ["nvidia.com/gpu.present"]
    assert "nvidia.com/gpu" in [toleration["key"] for toleration in pod["tolerations"]]

    # No pod becomes ready without a node, which simulates a new pod that waits for the GPU.
    deploy_release(cluster, "upgrade", "gpu", FULL_VALUES, "--set", "model.path=v2")
    assert wait_until(lambda: list_bundle_paths(cluster, "gpu") == ["/models/v2"])
    assert wait_until(lambda: list_pod_specs(cluster, "gpu", "training"))
    deploy_release(cluster, "upgrade", "gpu", FULL_VALUES, "--set", "training.bundle=v3")


def test_cpu_upgrade_keeps_old_pods_until_a_new_pod_is_ready(cluster):
    deploy_release(cluster, "install", "cpu", MINIMAL_VALUES, *CPU_ARGUMENTS)
    wait_until(lambda: len(list_pod_specs(cluster, "cpu")) == 2)
    assert "nvidia" not in str(list_pod_specs(cluster, "cpu"))
    deploy_release(
        cluster, "upgrade", "cpu", MINIMAL_VALUES, *CPU_ARGUMENTS, "--set", "model.path=v2"
    )
    assert wait_until(
        lambda: list_bundle_paths(cluster, "cpu") == ["/models/v1", "/models/v1", "/models/v2"]
    )
    deploy_release(cluster, "upgrade", "cpu", FULL_VALUES, *CPU_ARGUMENTS)


@pytest.mark.parametrize(
    ("release", "source"),
    [
        ("demo", {"demo": True}),
        ("volume", {"model": {"volume": {"csi": {"driver": "bucket.test"}}}}),
        ("fetched", {"model": {"initContainer": {"image": "bundle", "command": ["cp"]}}}),
    ],
)
def test_pod_is_admitted_with_every_bundle_source(cluster, release, source):
    deploy_release(cluster, "install", release, source | {"auth": {"behindGateway": True}})
    assert wait_until(lambda: list_pod_specs(cluster, release))


def test_helm_test_pod_is_admitted_unless_it_runs_as_root(cluster):
    pod = render_chart(FULL_VALUES)["Pod"]
    assert cluster.post(
        PODS_PATH, json=pod, params={"dryRun": "All", "fieldValidation": "Strict"}
    ).is_success
    pod["spec"]["containers"][0]["securityContext"] = {"runAsUser": 0}
    assert "violates PodSecurity" in cluster.post(PODS_PATH, json=pod).text
