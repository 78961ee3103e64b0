"""Real ranks that stay up between tests, so that a small case costs no launch.

`python -m tests.team SOCKET` is what they run. A test gets them as the fixture `ranks`.
"""

import os
import signal
import socket
import sys
import tempfile
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Connection

from dist_prep import DistPrepError, encode, shuffle
from dist_prep.cluster.comm import OneProcess
from dist_prep.cluster.launch import connect
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.jobs.merge import run_merge
from tests.helpers import MISTRAL, launcher, share_tokenizers, start

TIMEOUT = 120


def _run(comm, job, args, options):
    if job == "encode":
        return encode(*args, **{"tokenizer": MISTRAL, **options}, comm=comm)
    if job == "shuffle":
        return shuffle(*args, **options, comm=comm)
    if job == "merge":
        return run_merge(comm, list(map(str, args[0])), str(args[1]), **options)
    return run_export(comm, ExportSettings(*map(str, args), **options))


class Alone:
    """The jobs, with Mistral's tokenizer as the default, in this process."""

    def call(self, job, args, options):
        return _run(OneProcess(), job, args, options)

    def encode(self, inputs, output="out/web", **options):
        return self.call("encode", (inputs, output), options)

    def shuffle(self, inputs, output, **options):
        return self.call("shuffle", (inputs, output), options)

    def merge(self, prefixes, output, **options):
        return self.call("merge", (prefixes, output), options)

    def export(self, prefix, kind, output, **options):
        return self.call("export", (prefix, kind, output), options)


class Team(Alone):
    """The same on several ranks, in this process's working directory."""

    def __init__(self, connection):
        self._connection = connection

    def call(self, job, args, options):
        self._connection.send((os.getcwd(), job, args, options))
        assert self._connection.poll(TIMEOUT), "the ranks hang"
        result = self._connection.recv()
        if isinstance(result, DistPrepError):
            raise result
        return result


@contextmanager
def team(size):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        listener.settimeout(TIMEOUT)
        command = [*launcher(size), sys.executable, "-m", "tests.team", address]
        process = start(command, stdout=None, stderr=None, env={"XDG_CACHE_HOME": folder})
        try:
            with Connection(listener.accept()[0].detach()) as connection:
                yield Team(connection)
                connection.send(None)
                process.wait(TIMEOUT)
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def _serve(address):
    share_tokenizers()
    comm = connect()
    connection = Client(address) if comm.rank == 0 else None
    while request := comm.broadcast(connection and connection.recv()):
        os.chdir(request[0])
        try:
            result = _run(comm, *request[1:])
        except DistPrepError as error:
            result = error
        comm.reduce([0])  # every rank has cleared its files
        if connection:
            connection.send(result)


if __name__ == "__main__":
    _serve(sys.argv[1])
