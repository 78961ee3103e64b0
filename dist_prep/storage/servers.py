"""From a URL to the server that has it, and to its key there."""

import errno
import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from dist_prep.storage import forks
from dist_prep.storage.bucket import Bucket
from dist_prep.storage.hub import Hub
from dist_prep.storage.requests import Server, retried
from dist_prep.storage.web import AfterFork, Web

T = TypeVar("T")


@lru_cache(maxsize=256)
def _server(root: str, process: int) -> Server:
    """Connections do not survive a fork, so each process has its own."""
    if root.startswith("hf://"):
        return Hub(root.removeprefix("hf://datasets/"))
    if forks.obstore_is_stale:
        return AfterFork(root)
    return Web(root) if root.startswith("http") else Bucket(root)


def _split(url: str) -> tuple[str, str]:
    """(the part that names a server, the key)."""
    if url.startswith("http"):
        return url, ""
    scheme, _, rest = url.partition("://")
    parts = rest.split("/")
    in_root = 3 if scheme == "hf" else 1  # datasets/OWNER/NAME, or BUCKET
    if scheme == "hf" and (len(parts) < in_root or parts[0] != "datasets"):
        raise FileNotFoundError(errno.ENOENT, "Not of the form hf://datasets/OWNER/NAME", url)
    if scheme == "hf" and re.match(r"[^/]*@refs/(convert|pr)/.", "/".join(parts[2:])):
        in_root += 2  # these revisions have slashes in their names
    return f"{scheme}://{'/'.join(parts[:in_root])}", "/".join(parts[in_root:])


def ask(url: str, request: Callable[[Server, str], T]) -> T:
    """`request(server, key)`, tried again while that may help."""
    root, key = _split(url.rstrip("/"))
    return retried(url, lambda: request(_server(root, os.getpid()), key))


def change(url: str, request: Callable[[Bucket, str], None]) -> None:
    """As `ask`, for a request that writes."""

    def to_a_bucket(server: Server, key: str) -> None:
        if not isinstance(server, Bucket):
            raise server.why_read_only()
        request(server, key)

    ask(url, to_a_bucket)
