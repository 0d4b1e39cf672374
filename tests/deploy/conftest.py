import json
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.deploy.chart import NAMESPACE, TOOLS_DIRECTORY
from tests.processes import create_certificate, find_free_port, wait_until

ADMIN_TOKEN = "an-administrator"


@pytest.fixture(scope="session", autouse=True)
def tools():
    if not (TOOLS_DIRECTORY / "promtool").exists():
        pytest.skip("Run .ci/install-tools for Helm, Kubernetes and promtool")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, tools):
    """A real control plane on loopback. It has no node, so its pods are admitted and never run."""
    directory = tmp_path_factory.mktemp("cluster")
    etcd_client_port, etcd_peer_port, port = (find_free_port() for _ in range(3))
    cert, key = create_certificate(directory)
    (directory / "tokens").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
    url, etcd_url = f"https://127.0.0.1:{port}", f"http://127.0.0.1:{etcd_client_port}"
    config = {
        "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": str(cert)}}],
        "users": [{"name": "u", "user": {"token": ADMIN_TOKEN}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (kubeconfig := directory / "kubeconfig").write_text(json.dumps(config))

    with ExitStack() as stack:

        def start_process(command):
            program, *arguments = command.split()
            log = stack.enter_context((directory / f"{program}.log").open("w"))
            process = subprocess.Popen(
                [TOOLS_DIRECTORY / program, *arguments], stderr=log, cwd=directory
            )
            stack.callback(process.wait)
            stack.callback(process.kill)

        start_process(
            f"etcd --data-dir=etcd --listen-client-urls={etcd_url} "
            f"--advertise-client-urls={etcd_url} "
            f"--listen-peer-urls=http://127.0.0.1:{etcd_peer_port}"
        )
        start_process(
            f"kube-apiserver --etcd-servers={etcd_url} --bind-address=127.0.0.1 "
            f"--secure-port={port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            f"--tls-cert-file={cert} --tls-private-key-file={key} --token-auth-file=tokens "
            f"--service-account-key-file={cert} --service-account-signing-key-file={key} "
            f"--service-account-issuer={url} --service-cluster-ip-range=10.0.0.0/24"
        )
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        api = httpx.Client(base_url=url, headers=headers, verify=False, trust_env=False, timeout=60)
        api.kubeconfig = kubeconfig

        def is_ready():
            try:
                return api.get("/readyz").is_success
            except httpx.TransportError:
                return False

        wait_until(is_ready)
        start_process(
            f"kube-controller-manager --kubeconfig={kubeconfig} --secure-port=0 "
            "--leader-elect=false --controllers=deployment,replicaset,job,serviceaccount"
        )
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        for path, name, body in (
            ("/api/v1/namespaces", NAMESPACE, {"metadata": {"labels": labels}}),
            ("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", {"handler": "nvidia"}),
            *map(_build_custom_resource_definition, ("ServiceMonitor", "PrometheusRule")),
        ):
            body.setdefault("metadata", {})["name"] = name
            api.post(path, json=body).raise_for_status()
        account_path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/default"
        wait_until(lambda: api.get(account_path).is_success)
        yield api


def _build_custom_resource_definition(kind):
    """Return a stub of the Prometheus operator's definition, which validates no field."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    return path, f"{plural}.{group}", {"spec": spec}
