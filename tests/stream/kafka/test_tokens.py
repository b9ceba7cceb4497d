"""OAUTHBEARER, MSK's signatures and the documented ACLs, against a real broker that denies what is not allowed."""

import base64
import json
import os
import re
import time
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import botocore.httpsession
import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from detectors.errors import TocsinError
from stream.kafka import clients, tokens
from stream.settings import load_settings
from tests.support.deployment import Deployment, wait_for
from tests.support.http import serving
from tests.support.oracle import assert_as_replayed, message
from tests.support.programs import service
from tests.tocsin.receiving.senders import GAUGE, Series, receiver
from tocsin.broker import Broker, free_port
from tocsin.receiving.server import create_topics

GUIDE = (Path(__file__).parents[3] / "docs/security.md").read_text()
SECRET = "correct horse+"
OAUTH = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}


def jwt(user, life_s):
    """Unsigned, which is what Kafka's default validator takes."""
    claims = {"sub": user, "iat": time.time() - 100, "exp": time.time() + life_s}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims))
    return "".join(part.rstrip("=") + "." for part in parts)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """It ends each session after five seconds. Its plain listener is the administrator's."""
    guarded = f"127.0.0.1:{free_port()}"
    login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
    properties = {
        "listeners": f"GUARDED://{guarded}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,GUARDED:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.guarded.oauthbearer.sasl.jaas.config": f'{login} unsecuredLoginStringClaim_sub="kafka";',
        "connections.max.reauth.ms": 5000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with Broker(0, tmp_path_factory.mktemp("kafka"), properties) as broker:
        broker.guarded = guarded
        yield broker


@pytest.fixture
def provider():
    """An identity provider. `.login(user)` gives the settings for it."""

    def grant(request):
        user, _, secret = (
            base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode().partition(":")
        )
        if server.is_down:
            return 503, "down"
        if secret != "correct+horse%2B" or parse_qs(request.body.decode())["grant_type"] != ["client_credentials"]:
            return 401, {"error": "invalid_client", "error_description": secret}
        return 200, {"access_token": jwt(user, server.life_s), "expires_in": server.life_s}

    with serving(grant) as server:
        server.life_s, server.is_down = 20, False
        server.login = lambda user: (
            OAUTH | {"sasl_token_url": server.url, "sasl_username": user, "sasl_password": SECRET}
        )
        yield server


def allow(deployment, command):
    """What the guide's table gives this command, and no more, to a user of its name."""
    acls = []
    for commands, operations, kind, names in re.findall(
        r"^\| (.+?) \| ([A-Z][\w, ]+) \| (topic|group) (.+) \|$", GUIDE, re.M
    ):
        for name in re.findall("`(.+?)`", names) if commands == "all" or f"`{command}`" in commands else ():
            name = deployment.input_topic if name == "metrics" else name.replace("tocsin", deployment.prefix)
            how = ACLResourcePatternType.PREFIXED if name.endswith("*") else ACLResourcePatternType.LITERAL
            pattern = ResourcePattern(ResourceType[kind.upper()], name.rstrip("*"), how)
            acls += (
                ACL(f"User:{command}", "*", ACLOperation[one.upper()], ACLPermissionType.ALLOW, pattern)
                for one in operations.split(", ")
            )
    with clients.admin(deployment.settings) as admin:
        assert not admin.create_acls(acls)["failed"]


@pytest.mark.kafka
def test_each_command_works_with_its_documented_acls_while_sessions_end(broker, provider, tmp_path):
    messages, provider.life_s = [message(1, step) for step in range(200)], 10
    with Deployment(broker.bootstrap, tmp_path, 'partitions = 1\ncheckpoint_every = "2s"') as deployment:

        def variables(command):
            allow(deployment, command)
            login = provider.login(command) | {"bootstrap": broker.guarded}
            return {f"TOCSIN_{key.upper()}": value for key, value in login.items()}

        def tocsin(command, *flags, status=0, **changes):
            process = deployment.spawn(command, *flags, variables=variables(command) | changes, stdout=-1, stderr=-2)
            said = process.communicate()[0]
            assert process.returncode == status, said
            return said

        instance = deployment.start(**variables("run"), TOCSIN_LOG_LEVEL="debug")
        deployment.send(messages[:100])
        deployment.events("scores", 90)
        asked = len(provider.requests)
        wait_for(lambda: len(provider.requests) > asked, "a new token")
        (tmp_path / "rest.jsonl").write_text("\n".join(map(json.dumps, messages[100:])))
        tocsin("produce", "rest.jsonl")
        assert_as_replayed(deployment, messages)
        assert "firing" in tocsin("alerts", "--no-follow")
        assert "Nothing is wrong" in tocsin("status")
        tocsin("silence", messages[0]["name"], "--for", "1s")
        assert "from 100 samples" in tocsin("backfill", "rest.jsonl")
        assert "authoriz" in tocsin("produce", "rest.jsonl", status=1, TOCSIN_SASL_USERNAME="alerts").lower()

        with serving(lambda _: (200, "")) as hook:
            late = {"TOCSIN_DELIVER": "alerts", "TOCSIN_NOTIFY_MAX_AGE": "9999d", "TOCSIN_WEBHOOK_WAIT": "0"}
            with (
                service(deployment, "notify", "--webhook", hook.url, **variables("notify"), **late),
                service(deployment, "export", "--url", hook.url, "--name", "*", **variables("export")),
                clients.admin(deployment.settings) as admin,
            ):
                for group in (f"{deployment.prefix}.webhook", f"{deployment.prefix}.export"):
                    wait_for(partial(clients.about_group, admin.list_group_offsets, group), group)
                wait_for(lambda: hook.requests, "the webhook")
        create_topics(deployment.settings)
        with receiver(deployment, **variables("receive")) as server:
            up = Series({"__name__": "up"}, [(int(time.time() * 1000), 1)])
            assert server.write(1, up, metadata=[("up", GAUGE)]).status == 204
        deployment.events("scores", 1, name="up")
        assert instance.stop() == 0
        assert not re.search(f"(?i){re.escape(SECRET)}|{jwt('', 0)[:20]}|authoriz", instance.log)


@pytest.mark.kafka
def test_a_token_file_is_read_anew_and_a_bad_token_is_named(broker, tmp_path):
    (path := tmp_path / "token").write_text(jwt("ada", -10))
    settings = load_settings(bootstrap=broker.guarded, sasl_token_file=path, sasl_extensions={"pool": "a"}, **OAUTH)
    with pytest.raises(TocsinError, match=r"refused the token.*invalid_token"):
        clients.check_connection(settings)
    path.write_text(jwt("ada", 60) + "\n")
    with clients.admin(settings) as admin:
        assert admin.list_topics() == []
    path.write_text("")
    with pytest.raises(TocsinError, match="the token is empty"):
        clients.check_connection(settings)


def test_a_token_is_shared_renewed_early_and_outlasts_its_provider(provider, monkeypatch):
    settings, start = load_settings(**provider.login("ada"), sasl_scope="kafka"), time.time()

    def token_after(seconds):
        monkeypatch.setattr(time, "time", lambda: start + seconds)
        return clients.security(settings, blocking=True)["sasl_oauth_token_provider"].token()

    assert token_after(0) == token_after(9) != token_after(11)
    assert [parse_qs(request.body.decode())["scope"] for request in provider.requests] == [["kafka"]] * 2
    provider.is_down = True
    assert token_after(11) == token_after(30)
    with pytest.raises(TocsinError, match=r"cannot get a token for Kafka: .* answered 503"):
        token_after(33)
    provider.is_down = False
    assert token_after(36)


def test_a_wrong_secret_is_named_and_not_shown(provider):
    with pytest.raises(TocsinError, match=r"answered 401 \(invalid_client\): check sasl_username") as raised:
        clients.check_connection(load_settings(**provider.login("ada") | {"sasl_password": "staple"}))
    assert "staple" not in str(raised.value)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """No credentials of this machine's, and no way to ask for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG"):
        (tmp_path / name).touch()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", lambda *_: pytest.fail("it made a request"))
    monkeypatch.setattr(tokens, "_shared", {})
    return {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}


@pytest.mark.parametrize(
    ("given", "region"),
    [
        ({"bootstrap": "b-1.demo.abc123.c2.kafka.eu-north-1.amazonaws.com:9098"}, "eu-north-1"),
        ({"bootstrap": "boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098"}, "us-east-2"),
        ({"aws_region": "ap-south-1"}, "ap-south-1"),
    ],
)
def test_msk_gets_a_signature_for_its_region(aws, given, region):
    options = clients.security(load_settings(**aws, **given), blocking=True)
    signed = urlsplit(base64.urlsafe_b64decode(options["sasl_oauth_token_provider"].token() + "==").decode())
    query = parse_qs(signed.query)
    assert (options["sasl_mechanism"], query["Action"]) == ("OAUTHBEARER", ["kafka-cluster:Connect"])
    assert re.fullmatch(rf"MADEUP/\d+/{region}/kafka-cluster/aws4_request", query["X-Amz-Credential"][0])


def test_msk_without_credentials_says_so(aws, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    with pytest.raises(TocsinError, match="found no AWS credentials"):
        tokens.Tokens.of(load_settings(**aws, aws_region="eu-north-1")).token()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (OAUTH, "one of sasl_token_url and sasl_token_file"),
        (OAUTH | {"sasl_token_url": "https://127.0.0.1"}, "needs sasl_username and sasl_password"),
        (OAUTH | {"sasl_token_file": __file__, "security_protocol": "PLAINTEXT"}, "needs security_protocol SASL_SSL"),
        (OAUTH | {"sasl_token_file": __file__, "sasl_extensions": {"a": "\x01"}}, "sasl_extensions: 'a'"),
        ({"sasl_token_file": __file__}, "need sasl_mechanism OAUTHBEARER"),
        ({"sasl_mechanism": "AWS_MSK_IAM", "security_protocol": "SASL_PLAINTEXT"}, "needs security_protocol SASL_SSL"),
        ({"sasl_mechanism": "AWS_MSK_IAM", "security_protocol": "SASL_SSL"}, "needs aws_region"),
    ],
)
def test_settings_that_do_not_go_together_are_named(given, cause):
    with pytest.raises(TocsinError, match=cause):
        clients.security(load_settings(**given))
