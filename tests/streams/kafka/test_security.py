import json

import pytest

from tests.deployment import Deployment
from tests.engine import ts
from tests.secure_broker import secure_broker


@pytest.fixture(scope="module")
def secure(kafka_tools, tmp_path_factory):
    with secure_broker(tmp_path_factory.mktemp("secure")) as running:
        yield running


def deploy(secure, folder, mechanism):
    login = (
        {"mechanism": mechanism, "username": secure.user, "password": secure.password} if mechanism else {}
    )
    security = {"protocol": "sasl_ssl" if mechanism else "ssl", "ca_file": str(secure.ca_file)} | login
    return Deployment(
        secure.sasl_ssl if mechanism else secure.ssl, folder, security=security, models="none", shards=1
    )


@pytest.mark.parametrize("mechanism", [None, "PLAIN", "SCRAM-SHA-512"])
def test_one_setting_secures_every_client(secure, tmp_path, mechanism):
    with deploy(secure, tmp_path, mechanism) as live:
        live.send("app_logs", [{"customer": "a", "ts": ts(day), "text": "private words"} for day in range(3)])
        done = live.command("run", "--until-caught-up", "--data-dir", tmp_path)
        assert json.loads(done.stdout)["events"] == 3
        assert secure.password not in done.stderr
        assert "private words" not in done.stderr


def test_a_wrong_password_is_one_line(secure, tmp_path, monkeypatch):
    live = deploy(secure, tmp_path, "PLAIN")
    monkeypatch.setenv("CHURNWATCH_SECURITY__PASSWORD", "guess")
    (line,) = live.command("run", check=False).stderr.splitlines()
    assert "authentication" in line.lower()
    assert "guess" not in line
