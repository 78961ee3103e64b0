"""Two S3 servers and a proxy that misbehaves, all on loopback. The tests use them too."""

import asyncio
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection

from benchmarks.common import CACHE

WEED = CACHE / "seaweedfs" / "bin" / "weed"
BUCKET = "data"
_REFUSALS = {"throttle": b"503 Slow Down", "fail": b"500 Internal Error", "deny": b"403 Forbidden"}


def s3_environment(port):
    """With no keys, a client would look for credentials beyond this machine."""
    endpoint = f"http://127.0.0.1:{port}"
    return {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ENDPOINT": endpoint,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def bucket_at(port):
    from obstore.store import S3Store

    config = {name.lower(): value for name, value in s3_environment(port).items()}
    keys = ("aws_access_key_id", "aws_secret_access_key", "aws_region", "aws_endpoint")
    return S3Store(
        BUCKET,
        config={name: config[name] for name in keys},
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def _serving(command, port, folder, make_bucket):
    """Runs an S3 server, and waits until it takes an object into the bucket BUCKET."""
    env = os.environ | s3_environment(port)
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 90
        while True:
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the server did not start:\n" + (folder / "log").read_text())
            with suppress(Exception):
                socket.create_connection(("127.0.0.1", port)).close()
                make_bucket()
                bucket_at(port).put("ready", b"yes")
                break
            time.sleep(0.2)
        yield port
    finally:
        server.kill()
        server.wait()


def moto(folder):
    """A context that gives the port of a new mock of S3, which pip can install."""
    (port,) = _free_ports(1)

    def make_bucket():
        with closing(HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
            connection.request("PUT", f"/{BUCKET}")
            connection.getresponse().read()

    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    return _serving(command, port, folder, make_bucket)


def seaweedfs(folder):
    """A context that gives the port of a new SeaweedFS, which is a real object store."""
    if not WEED.exists():
        raise RuntimeError(f"{WEED} is missing. Run `make .cache/seaweedfs/bin/weed`.")
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for kind in ("", ".grpc") for part in parts]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [WEED, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-volume.max=50", "-master.volumeSizeLimitMB=512"]
    command += ["-s3.port.iceberg=0"]
    command += [f"-{name}={number}" for name, number in ports.items()]
    master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"

    def make_bucket():
        create = f"s3.bucket.create -name {BUCKET}\n".encode()
        shell = [WEED, "shell", master]
        subprocess.run(shell, input=create, capture_output=True, timeout=20, check=False)

    return _serving(command, ports["s3.port"], folder, make_bucket)


class Proxy:
    """Adds `delay` seconds to each request, and gives a `share` of them one of the `faults`."""

    def __init__(self, target, *, share=0.0, delay=0.0, faults=("throttle", "fail", "cut")):
        self.target, self.share, self.delay, self.faults = target, share, delay, faults
        self.counts, self._random = Counter(), random.Random(0)

    def __enter__(self):
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port, self._stop = self._socket.getsockname()[1], threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join(5)

    async def _serve(self):
        server = await asyncio.start_server(self._connection, sock=self._socket, backlog=1024)
        while not self._stop.is_set():
            await asyncio.sleep(0.05)
        server.close()

    async def _connection(self, client, to_client):
        server, to_server = await asyncio.open_connection("127.0.0.1", self.target, limit=1 << 20)
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fault = None

        async def answers():
            with suppress(OSError):
                while data := await server.read(1 << 20):
                    if fault == "cut":  # the server has done the work, and the answer is partial
                        to_client.write(data[:-1])
                        break
                    self.counts["down"] += len(data)
                    to_client.write(data)
                    await to_client.drain()
            to_client.close()

        answering = asyncio.create_task(answers())
        with suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                head = await client.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)\ncontent-length: *(\d+)", head)
                body = await client.readexactly(int(length[1]) if length else 0)
                chosen = self._random.random() < self.share
                fault = self._random.choice(self.faults) if chosen else None
                self.counts.update({"requests": 1, "up": len(body), fault: 1})
                await asyncio.sleep(self.delay)
                if status := _REFUSALS.get(fault):
                    to_client.write(b"HTTP/1.1 %b\r\ncontent-length: 0\r\n\r\n" % status)
                elif fault != "stall":
                    to_server.write(head + body)
                    await to_server.drain()
        answering.cancel()
        to_client.close()
        to_server.close()
