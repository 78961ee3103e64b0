"""S3's credentials and its odder answers. Every server here is a stand-in on loopback."""

import hashlib
import json
import os
import re
import ssl
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

from dist_prep.storage import bucket as buckets
from dist_prep.storage import store, writing
from tests.helpers import jsonl, refusal, sh, texts_of, write
from tests.storage.stand_in import serving
from tests.team import Alone

FOREVER = "2099-01-01T00:00:00Z"


@pytest.fixture
def between(s3_port, bucket, set_environment):
    """Puts a function before the S3 server. If that returns false, the request goes on."""
    with ExitStack() as stack:

        def start(interfere):
            def handle(request):
                if not interfere(request):
                    request.pass_on(s3_port)

            address = f"http://127.0.0.1:{stack.enter_context(serving(handle))}"
            set_environment(AWS_ENDPOINT=address, AWS_ENDPOINT_URL=address)
            return address

        yield start


@pytest.fixture
def signers(between, bucket, set_environment, monkeypatch, here):
    """With no keys in the environment: the keys and regions that requests were signed with."""
    seen = set()

    def answer(request):
        if request.path.startswith("/federation/credentials"):  # AWS's portal for SSO
            assert request.headers["x-amz-sso_bearer_token"] == "login"
            keys = {"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t"}
            request.answer(
                200, json.dumps({"roleCredentials": keys | {"expiration": 4e12}}).encode()
            )
            return True
        seen.add(
            re.search(r"Credential=(\w+)/\d+/([-\w]+)", request.headers["authorization"]).groups()
        )
        return False

    bucket.put("a.jsonl", jsonl(["a"]))
    between(answer)
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION":
        monkeypatch.delenv(name)
    set_environment(HOME=here)
    return seen


def test_a_profile_gives_its_keys_and_region(signers, bucket, set_environment):
    keys = "[{0}]\naws_access_key_id = {0}\naws_secret_access_key = s\n"
    write(".aws/credentials", keys.format("default") + keys.format("work"))
    printed = json.dumps({"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"})
    write("keys.py", f"print({printed!r})")
    process = f"[profile tool]\ncredential_process = {sys.executable} keys.py\n"
    write(".aws/config", "[profile work]\nregion = eu-west-3\n" + process)
    assert store.read(bucket / "a.jsonl") == jsonl(["a"])
    for profile in "work", "tool":
        set_environment(AWS_PROFILE=profile)
        assert store.read(bucket / "a.jsonl") == jsonl(["a"])
    assert signers == {("default", "us-east-1"), ("work", "eu-west-3"), ("process", "us-east-1")}
    set_environment(AWS_PROFILE="absent")
    with refusal("absent", "~/.aws/config"):
        store.read(bucket / "a.jsonl")


def test_a_single_sign_on(signers, bucket, set_environment, monkeypatch, here):
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(here / "sso"))
    settings = {"start_url": "http://127.0.0.1/", "region": "us-east-1", "account_id": 1}
    lines = [f"sso_{name} = {value}" for name, value in (settings | {"role_name": "r"}).items()]
    write(".aws/config", "\n".join(["[default]", *lines]))
    with refusal("aws sso login"):
        store.read(bucket / "a.jsonl")
    name = hashlib.sha1(settings["start_url"].encode()).hexdigest()
    write(f"sso/{name}.json", json.dumps({"accessToken": "login", "expiresAt": FOREVER}))
    assert store.read(bucket / "a.jsonl") and signers == {("sso", "us-east-1")}


def test_a_throttled_request_for_a_token_is_tried_again(signers, bucket, set_environment):
    with refusal("no credentials", "AWS_PROFILE"):
        store.read(bucket / "a.jsonl")
    throttled = [429, 503]

    def instance(request):
        keys = {"AccessKeyId": "role", "SecretAccessKey": "s", "Token": "t", "Expiration": FOREVER}
        if throttled:
            request.answer(throttled.pop())
        else:
            request.answer(200, json.dumps(keys).encode() if request.path.endswith("/r") else b"r")

    with serving(instance) as port:
        address = f"http://127.0.0.1:{port}"
        set_environment(
            AWS_EC2_METADATA_SERVICE_ENDPOINT=address, AWS_EC2_METADATA_DISABLED="false"
        )
        assert store.read(bucket / "a.jsonl") and signers == {("role", "us-east-1")}
    assert not throttled


@pytest.mark.parametrize("error", [(400, "RequestTimeout"), (409, "ConditionalRequestConflict")])
def test_errors_that_pass_are_tried_again(between, bucket, here, error):
    tries = Counter()

    def fail_once(request):
        if request.command == "PUT" and request.path.endswith("web.json"):
            tries[request.path] += 1
            return tries[request.path] == 1 and not request.s3_error(*error)

    between(fail_once)
    Alone().encode(write("a.jsonl", ["a"]), bucket / "web")
    assert texts_of(bucket / "web") == ["a"] and list(tries.values()) == [2]


def test_a_failed_part_alone_is_sent_again(between, bucket, here, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 5 << 20)
    sent = []

    def fail_once(request):
        if part := re.search(r"partNumber=(\d)", request.path):
            sent.append(part[1])
            return part[1] == "2" and sent.count("2") == 1 and not request.s3_error(500, "Internal")

    between(fail_once)
    writing.place(str(write("large", bytes(11 << 20))), bucket / "large")
    assert sorted(sent) == ["1", "2", "2", "3"] and store.stat(bucket / "large").size == 11 << 20


@pytest.mark.parametrize("way", ["refuses", "ignores"])
def test_a_server_without_conditional_writes_is_found_at_the_start(
    between, bucket, here, set_environment, way
):
    written = []

    def lacking(request):
        written.append(request.path)
        conditions = [name for name in ("if-match", "if-none-match") if name in request.headers]
        for name in conditions:
            del request.headers[name]
        return conditions and way == "refuses" and not request.s3_error(501, "NotImplemented")

    between(lacking)
    with refusal("lacks conditional writes", "AWS_CONDITIONAL_PUT=disabled"):
        Alone().encode(write("a.jsonl", ["a"]), bucket / "web")
    assert not any(re.search(r"web-0+-\w+\.bin", path) for path in written)
    set_environment(AWS_CONDITIONAL_PUT="disabled")
    Alone().encode("a.jsonl", bucket / "web")
    assert texts_of(bucket / "web") == ["a"]


@pytest.mark.parametrize("name", ["in", "in/", "."])
@pytest.mark.parametrize("marker", [b"", b"not data"])
def test_an_object_does_not_hide_a_prefix(bucket, here, name, marker):
    bucket.put("in", marker)
    bucket.put("in/a.jsonl", jsonl(["a"]))
    Alone().encode((bucket / name).removesuffix("/."))
    assert texts_of() == ["a"]


def test_credentials_for_one_prefix_are_enough(between, bucket, here):
    def only_below(request):
        is_allowed = re.search("/in/|%2Fin%2F", request.path)
        return not is_allowed and not request.s3_error(403, "AccessDenied")

    bucket.put("in/a.jsonl", jsonl(["a"]))
    between(only_below)
    Alone().encode(bucket / "in")
    assert texts_of() == ["a"]
    with refusal("refuses access"):
        Alone().encode(bucket / "elsewhere", "other")


def test_an_append_to_a_pair_needs_no_copy_by_the_server(between, bucket, here):
    Alone().encode(write("a.jsonl", ["a"]))
    for path in (here / "out").iterdir():
        bucket.put(path.name, path.read_bytes())
    between(lambda r: "x-amz-copy-source" in r.headers and not r.s3_error(400, "EntityTooLarge"))
    Alone().encode(write("b.jsonl", ["b"]), bucket / "web", append=True)
    assert texts_of(bucket / "web") == ["a", "b"]


def test_a_profiles_services_section_gives_the_endpoint(bucket, here, set_environment, monkeypatch):
    bucket.put("a.jsonl", jsonl(["a"]))
    address = os.environ["AWS_ENDPOINT_URL"]
    for name in "AWS_ENDPOINT", "AWS_ENDPOINT_URL":
        monkeypatch.delenv(name)
    with serving(lambda request: request.s3_error(404, "NoSuchBucket")) as other:
        profile = f"[default]\nendpoint_url = http://127.0.0.1:{other}\nservices = mine\n"
        write("config", f"{profile}[services mine]\ns3 =\n  endpoint_url = {address}\n")
        set_environment(AWS_CONFIG_FILE=here / "config")
        assert store.read(bucket / "a.jsonl") == jsonl(["a"])


def test_a_profiles_ca_bundle_is_trusted(bucket, s3_port, here, set_environment):
    bucket.put("a.jsonl", jsonl(["a"]))
    sh(
        *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"],
        *["-keyout", "key", "-out", "ca"],
        *["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"],
        cwd=here,
    )
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("ca", "key")
    write("config", f"[default]\nca_bundle = {here}/ca\n")
    with serving(lambda request: request.pass_on(s3_port), tls) as port:
        address = f"https://127.0.0.1:{port}"
        set_environment(
            AWS_ENDPOINT=address, AWS_ENDPOINT_URL=address, AWS_CONFIG_FILE=here / "config"
        )
        assert store.read(bucket / "a.jsonl") == jsonl(["a"])


def test_a_plain_endpoint_names_the_variable_that_allows_it(bucket, set_environment):
    set_environment(AWS_ALLOW_HTTP="")
    with refusal("AWS_ALLOW_HTTP=true"):
        store.read(bucket / "a.jsonl")


def test_a_server_that_takes_any_condition_on_a_missing_key_is_sound(between, bucket, here):
    written = set()

    def as_older_minio(request):
        if request.command == "PUT":
            if request.path not in written:
                del request.headers["if-match"]
            written.add(request.path)

    between(as_older_minio)
    Alone().encode(write("a.jsonl", ["a"]), bucket / "web")
    assert texts_of(bucket / "web") == ["a"]
