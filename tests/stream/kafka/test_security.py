"""TLS, mutual TLS and SASL against a real broker."""

import time

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.settings import load_settings
from tests.support.deployment import LIMIT_S, Deployment
from tests.support.oracle import assert_as_replayed, message
from tocsin.broker import Broker, free_port

pytestmark = pytest.mark.kafka
PASSWORD = "correct-horse"
LOGIN = "org.apache.kafka.common.security.{} required {};"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The settings that let one in, by listener."""
    folder, authority = tmp_path_factory.mktemp("security"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    server = authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(server.private_key_pem.bytes(), None)
    for_java = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "server.pem").write_bytes(for_java + server.cert_chain_pems[0].bytes())
    sasl, mutual = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    properties = {
        "listeners": f"SASL_SSL://{sasl},SSL://{mutual}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": LOGIN.format(
            "plain.PlainLoginModule", f'user_ada="{PASSWORD}"'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": LOGIN.format("scram.ScramLoginModule", ""),
    }
    trust = {"tls_ca_file": folder / "ca.pem"}
    login = {"security_protocol": "SASL_SSL", "sasl_username": "ada", "sasl_password": PASSWORD}
    with Broker(0, folder / "kafka", properties, ["--add-scram", f"SCRAM-SHA-512=[name=ada,password={PASSWORD}]"]):
        yield {
            "plain": {"bootstrap": sasl, **trust, **login},
            "scram": {"bootstrap": sasl, **trust, **login, "sasl_mechanism": "SCRAM-SHA-512"},
            "mutual": {
                "bootstrap": mutual,
                **trust,
                "security_protocol": "SSL",
                "tls_cert_file": folder / "client.pem",
            },
        }


def deployment_with(options, folder):
    config = "".join(f'{key} = "{value}"\n' for key, value in options.items() if key != "bootstrap")
    return Deployment(options["bootstrap"], folder, config + "partitions = 1")


def test_the_pipeline_runs_over_sasl_ssl_and_shows_no_secret(secured, tmp_path):
    messages = [message(1, step) for step in range(200)]
    with deployment_with(secured["scram"], tmp_path) as deployment:
        instance = deployment.start(TOCSIN_LOG_LEVEL="debug")
        deployment.send(messages)
        assert_as_replayed(deployment, messages)
        assert "firing" in deployment.tocsin("alerts", "--no-follow")
        assert PASSWORD not in instance.log + instance.get("/metrics")[1] + repr(deployment.settings)

        refused = deployment.start(TOCSIN_SASL_PASSWORD="battery-staple")
        assert refused.process.wait(LIMIT_S) == 1
        assert "refused the password of user 'ada'" in refused.log
        assert "battery-staple" not in refused.log


@pytest.mark.parametrize("way", ["plain", "mutual"])
def test_both_client_libraries_get_in(secured, tmp_path, way):
    with deployment_with(secured[way], tmp_path) as deployment:
        deployment.send([b"hello"])
        assert deployment.raw(deployment.input_topic) == [b"hello"]


@pytest.mark.parametrize(
    ("way", "change", "cause"),
    [
        ("plain", {"sasl_password": "wrong"}, "refused the password"),
        ("plain", {"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer SASL SCRAM-SHA-256"),
        ("plain", {"tls_ca_file": None}, "not trusted.*tls_ca_file"),
        ("plain", {"sasl_password": None}, "needs sasl_username and sasl_password"),
        ("plain", {"security_protocol": "SSL"}, "need security_protocol SASL_SSL"),
        ("mutual", {"security_protocol": "PLAINTEXT"}, "need security_protocol SSL"),
    ],
)
def test_what_waiting_cannot_mend_fails_at_once_with_its_cause(secured, monkeypatch, way, change, cause):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    with pytest.raises(TocsinError, match=cause):
        clients.check_connection(load_settings(**secured[way] | change))


def test_other_failures_name_their_likely_cause(secured):
    for options, cause in [
        (secured["mutual"] | {"tls_cert_file": None}, "client certificate"),
        ({"bootstrap": secured["mutual"]["bootstrap"]}, "speak PLAINTEXT"),
        ({"bootstrap": f"127.0.0.1:{free_port()}"}, "connection refused"),
    ]:
        with pytest.raises(TocsinError, match=f"cannot reach Kafka at {options['bootstrap']}: .*{cause}"):
            clients.check_connection(load_settings(**options), limit_s=0)
