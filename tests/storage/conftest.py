import os
from contextlib import ExitStack

import pytest

from benchmarks.servers import BUCKET, Proxy, bucket_at, moto, s3_environment, seaweedfs
from dist_prep.storage import servers
from tests.sharding import write_inputs


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    server = {"moto": moto, "seaweedfs": seaweedfs}[os.environ.get("S3_SERVER", "moto")]
    with server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture(autouse=True)
def set_environment(monkeypatch, tmp_path):
    """A process keeps its connections, and with them the settings that it first saw."""

    def change(**values):
        servers._server.cache_clear()
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))

    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    change(TMPDIR=tmp_path, AWS_EC2_METADATA_DISABLED="true")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return change


class Place:
    """A prefix in the bucket for one test."""

    def __init__(self, port):
        self._store, self._key = bucket_at(port), os.urandom(6).hex()

    def __truediv__(self, name):
        return f"s3://{BUCKET}/{self._key}/{name}"

    def put(self, name, data):
        self._store.put(f"{self._key}/{name}", data)

    def upload(self, folder, name="in"):
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path.suffix != ".idx":
                self.put(f"{name}/{path.relative_to(folder)}", path.read_bytes())
        return self / name


@pytest.fixture
def bucket(s3_port, set_environment):
    set_environment(**s3_environment(s3_port))
    return Place(s3_port)


@pytest.fixture
def proxy(s3_port, bucket, set_environment):
    """Sends all further requests through a Proxy with the given options."""
    with ExitStack() as stack:

        def start(**options):
            started = stack.enter_context(Proxy(s3_port, **options))
            set_environment(**s3_environment(started.port))
            return started

        yield start


@pytest.fixture
def source(tmp_path):
    return write_inputs(tmp_path / "in")
