"""Which `Host` headers a server answers."""

import pytest

from app.arguments import parse_settings
from behrt.errors import InputError
from tests.journeys import load_example
from tests.processes import run_server


def get_status(server, host, path="/model"):
    return server.get(path, headers={"Host": host, "Authorization": "Bearer k"}).status_code


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST.:9", "risk.localhost", "127.0.0.1:1", "127.1.2.3", "[::1]:80"]
)
def test_keyless_server_answers_loopback_hosts(demo_server, host):
    assert get_status(demo_server, host) == 200


@pytest.mark.parametrize(
    "host", ["a.test", "localhost.a.test", "127.0.0.1.a.test", "a.test@localhost", "192.0.2.1", ""]
)
def test_keyless_server_refuses_other_hosts(demo_server, host):
    assert get_status(demo_server, host) == 421


def test_refused_prediction_names_the_option_and_is_audited(demo_server):
    response = demo_server.post("/predict", json=load_example(), headers={"Host": "a.test"})
    assert "--allowed-hosts" in response.json()["detail"]
    assert demo_server.wait_for_audit_record(response)["status"] == 421


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_answer_any_host(demo_server, path):
    assert get_status(demo_server, "a.test", path) == 200


@pytest.mark.parametrize(
    ("options", "expected"), [((), [200, 200]), (("--allowed-hosts", "a.test"), [200, 421])]
)
def test_server_with_keys_checks_the_host_only_with_allowed_hosts(options, expected):
    with run_server("--demo", "--workers", 1, "--api-keys", "k", *options) as server:
        assert [get_status(server, host) for host in ("A.test:443", "b.test")] == expected


def test_option_takes_several_hosts():
    settings = parse_settings(["--demo", "--allowed-hosts", "A.test:1", "b.test,[fd00::1]"])
    assert settings.allowed_hosts == ["a.test", "b.test", "fd00::1"]


@pytest.mark.parametrize("value", ["a.test, b.test", "a.test b.test", '["a.test", "b.test"]'])
def test_variable_takes_several_hosts(monkeypatch, value):
    monkeypatch.setenv("BEHRT_ALLOWED_HOSTS", value)
    assert parse_settings(["--demo"]).allowed_hosts == ["a.test", "b.test"]


@pytest.mark.parametrize("host", ["https://a.test", "*.a.test"])
def test_url_or_wildcard_is_an_error(host):
    with pytest.raises(InputError, match="allowed_hosts"):
        parse_settings(["--demo", "--allowed-hosts", host])
