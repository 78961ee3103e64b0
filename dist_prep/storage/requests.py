"""What all kinds of server share: retrying a request, and the words for its faults."""

import errno
import hashlib
import logging
import os
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from dist_prep.errors import AccessRefused, DistPrepError, conflict
from dist_prep.storage.paths import full_urls
from dist_prep.storage.status import TAGGED, Status

log = logging.getLogger(__name__)
T = TypeVar("T")
TRIES = 9  # with about 13 s of waiting between them
FOLDER = Status("folder", 0, 0, None)
_CREDENTIALS = {
    "s3": "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or, for a public bucket, "
    "AWS_SKIP_SIGNATURE=true)",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
    "hf": "HF_TOKEN, or run `hf auth login`",
}
_STATUS = re.compile(r"\b([345]\d\d):? [A-Z]")  # the clients give it only within their messages
_REFUSED, _PASSING = {401, 403}, {408, 429, 500, 502, 503, 504}
_LASTING = {*range(300, 310), 400, 405, *range(410, 417), 501}
_REFUSALS = ("PermissionDeniedError", "UnauthenticatedError", "GatedRepoError")  # by their types
_CONFLICTS = ("PreconditionError", "AlreadyExistsError")
# The codes in a server's answer. These pass, although their status suggests otherwise.
_PASSING_CODES = ("RequestTimeout", "ConditionalRequestConflict", "OperationAborted")
_NO_BUCKET_CODES = ("NoSuchBucket", "ContainerNotFound", "bucket does not exist")
_NO_CREDENTIALS = ("latest/api/token", "computeMetadata", "metadata/identity", "must be specif")
_NEVER_SENT = ("edirect", "builder error", "not supported")
_LONGEST_WAIT = 600  # seconds, if a server names a time


def http_status(error: object) -> int | None:
    found = _STATUS.search(str(error))
    return int(found[1]) if found else None


def status_of_version(size: int, version: object) -> Status:
    tag = hashlib.blake2b(str(version).removeprefix("W/").strip('"').encode(), digest_size=7)
    return Status("file", size, TAGGED | int.from_bytes(tag.digest()), None)


def no_credentials(url: str) -> DistPrepError:
    return DistPrepError(f"{url}: no credentials were found. {_advice(url)}")


def _advice(url: str) -> str:
    scheme = url.partition(":")[0]
    return f"Set {_CREDENTIALS[scheme]}." if scheme in _CREDENTIALS else "Has its link expired?"


def _fault(url: str, error: Exception, last: bool) -> Exception | None:
    """What to raise, or None to try again."""
    kind, text = type(error).__name__, str(error)
    if url.count("/") > 2:  # a name such as redirects.jsonl says nothing about the fault
        text = text.replace("/" + url.split("/", 3)[3], "/")
    status = http_status(text)

    def has(codes: tuple[str, ...]) -> bool:
        return any(code in text for code in codes)

    if has(_NO_BUCKET_CODES):
        return DistPrepError(f"{url}: there is no such bucket. Check its name and the endpoint.")
    if kind.endswith("NotFoundError"):
        return FileNotFoundError(errno.ENOENT, "No such object", url)
    if not (passes := status in _PASSING or has(_PASSING_CODES)):
        if kind in _CONFLICTS:
            return conflict(url)
        if has(_NO_CREDENTIALS):
            return no_credentials(url)
        if kind in _REFUSALS or status in _REFUSED or has(("AccessDenied",)):
            return AccessRefused(
                f"{url}: the server refuses access with these credentials. {_advice(url)}"
            )
    if not last and (passes or not (status in _LASTING or has(_NEVER_SENT))):
        return None
    cause = re.sub(r"\S+://\S+", "it", str(error).partition("\n")[0]).partition("<")[0][:300]
    if url in full_urls:  # the server's own words may repeat the request
        cause = re.sub(r"(\b[345]\d\d [A-Z][^:]*):.*", r"\1", cause)
        cause = re.sub(r"\?\S+", "", cause)
    tries = f" {TRIES} times" if last else ""
    return DistPrepError(
        f"{url}: the request failed{tries}: {cause.strip(' :.')}. Check the server, and run the "
        "same command again; finished work is kept."
    )


def _asked_to_wait(error: Exception) -> int:
    """The seconds until a rate limit resets, if the server's answer gives them."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    used_up = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("ratelimit") or "")
    seconds = used_up[1] if used_up else headers.get("retry-after") or ""
    return min(int(seconds), _LONGEST_WAIT) if seconds.isdecimal() else 0


def retried(url: str, request: Callable[[], T]) -> T:
    tried = 0
    while True:
        try:
            return request()
        except (DistPrepError, MemoryError):
            raise
        except Exception as error:  # each library has errors of its own
            if fault := _fault(url, error, (tried := tried + 1) == TRIES):
                raise fault from None
            if told := _asked_to_wait(error):
                log.info("%s: waiting %d s, as the server asks", url, told)
        time.sleep(told + 0.025 * 2**tried * random.uniform(0.5, 1.5))


def timeout() -> float:
    try:
        if 0 < (seconds := float(os.environ.get("DIST_PREP_TIMEOUT") or 120)) < 1e9:
            return seconds
    except ValueError:
        pass
    raise DistPrepError("DIST_PREP_TIMEOUT must be a number of seconds above 0, such as 120.")


class Server(ABC):
    """One bucket, one file on the web, or one dataset on the hub. A `key` is a path inside it."""

    @abstractmethod
    def head(self, key: str) -> Status: ...

    @abstractmethod
    def listing(self, key: str) -> dict[str, Status]:
        """A folder's entries, by their names."""

    @abstractmethod
    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status | None]:
        """A range of a file's bytes, and the state of that file, unless it cannot change."""

    def why_read_only(self) -> DistPrepError:
        return DistPrepError("only a bucket or a disk can be written to. Choose another -o.")
