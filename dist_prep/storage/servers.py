"""One request to a bucket, a web server or the hub: its retries, and the words for its faults."""

import errno
import hashlib
import os
import random
import re
import ssl
import time
from base64 import b64encode
from collections.abc import Callable
from datetime import timedelta
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener

from dist_prep.errors import DistPrepError, conflict, require
from dist_prep.storage import store
from dist_prep.storage.paths import full_urls
from dist_prep.storage.store import TAGGED, Status

T = TypeVar("T")
TRIES = 9  # with about 13 s of waiting between them
FOLDER = Status("folder", 0, 0, None)
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION (or, for a public bucket, "
    "AWS_SKIP_SIGNATURE=true)",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
    "hf": "HF_TOKEN, or run `hf auth login`",
}
_REFUSED = re.compile(r"\b40[13] (Forbidden|Unauthorized|Client)|Denied|Unauthenticated|GatedRepo")
_NO_CREDENTIALS = re.compile(r"latest/api/token|computeMetadata|metadata/identity|must be specif")
_LASTING = re.compile(r"\b(30\d|40[05]|41[0-6]) [A-Z]|[Rr]edirect|builder error|not supported")


def _status(size: int, version: object) -> Status:
    tag = hashlib.blake2b(str(version).removeprefix("W/").strip('"').encode(), digest_size=7)
    return Status("file", size, TAGGED | int.from_bytes(tag.digest()), None)


def _of_object(meta: Any) -> Status:
    return _status(meta["size"], meta["e_tag"] or meta["last_modified"])


def _fault(url: str, error: Exception, last: bool) -> Exception | None:
    """What to raise, or None to try again."""
    scheme, text = url.partition(":")[0], f"{type(error).__name__} {error}"
    if url.count("/") > 2:  # a name such as redirects.jsonl says nothing about the fault
        text = text.replace("/" + url.split("/", 3)[3], "/")
    if re.search("NoSuchBucket|ContainerNotFound|bucket does not exist", text):
        return DistPrepError(f"{url}: there is no such bucket. Check its name and the endpoint.")
    if isinstance(error, FileNotFoundError) or re.match(r"\w*NotFoundError", text):
        return FileNotFoundError(errno.ENOENT, "No such object", url)
    if re.match("PreconditionError|AlreadyExistsError", text):
        return conflict(url)
    advice = f"Set {_CREDENTIALS[scheme]}." if scheme in _CREDENTIALS else "Has its link expired?"
    if _NO_CREDENTIALS.search(text):
        return DistPrepError(f"{url}: no credentials were found. {advice}")
    if _REFUSED.search(text):
        return DistPrepError(f"{url}: the server refuses access with these credentials. {advice}")
    if not last and not _LASTING.search(text):
        return None
    cause = re.sub(r"\S+://\S+", "it", str(error).partition("\n")[0]).partition("<")[0][:300]
    if url in full_urls:  # the server's own words may repeat the request
        cause = re.sub(r"(\b[345]\d\d [A-Z][^:]*):.*", r"\1", cause)
        cause = re.sub(r"\?\S+", "", cause)
    tries = f" {TRIES} times" * last
    return DistPrepError(
        f"{url}: the request failed{tries}: {cause.strip(' :.')}. Check the server, and run the "
        "same command again; finished work is kept."
    )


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
        time.sleep(0.025 * 2**tried * random.uniform(0.5, 1.5))


def _timeout() -> float:
    try:
        if 0 < (seconds := float(os.environ.get("DIST_PREP_TIMEOUT") or 120)) < 1e9:
            return seconds
    except ValueError:
        pass
    raise DistPrepError("DIST_PREP_TIMEOUT must be a number of seconds above 0, such as 120.")


def _link(url: str) -> tuple[str, dict[str, str]]:
    """What to ask a web server for, and the headers that go with it."""
    parts, headers = urlsplit(full_urls.get(url, url)), {}
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["authorization"] = "Basic " + b64encode(login).decode()
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers


class Bucket:
    """S3, Google Cloud Storage or Azure, through obstore."""

    def __init__(self, root: str) -> None:
        stores = require("obstore.store", "cloud", f"{root}: using a URL")
        retries = {"max_retries": 0}  # `retried` does it, for a body that is cut short as well
        # Giving any option hides those in the environment.
        plain = (os.environ.get(f"{each}_ALLOW_HTTP", "") for each in ("AWS", "AZURE", "GOOGLE"))
        options = {
            "timeout": timedelta(seconds=_timeout()),
            "allow_http": any(each.lower() in ("1", "true") for each in plain),
        }
        self.store = stores.from_url(root, retry_config=retries, client_options=options)

    def head(self, key: str) -> Status:
        return _of_object(self.store.head(key))

    def listing(self, key: str) -> dict[str, Status]:
        found = self.store.list_with_delimiter(key or None)
        folders = dict.fromkeys(map(os.path.basename, found["common_prefixes"]), FOLDER)
        objects = (each for each in found["objects"] if each["path"] != key)
        return {os.path.basename(each["path"]): _of_object(each) for each in objects} | folders

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        found = self.store.get(key, options={"range": (start, stop)})
        status = _of_object(found.meta)
        return bytes(found.bytes()), status


class Web(Bucket):
    """One file on a server that answers range requests."""

    def __init__(self, url: str) -> None:
        link, headers = _link(url)
        stores = require("obstore.store", "cloud", f"{url}: using a URL")
        options = {
            "timeout": timedelta(seconds=_timeout()),
            "allow_http": url.startswith("http:"),
            "default_headers": headers,
        }
        self.store = stores.HTTPStore.from_url(
            link, retry_config={"max_retries": 0}, client_options=options
        )

    def head(self, key: str) -> Status:
        return self.get(key, 0, 1)[1]  # a signed link is for GET alone

    def listing(self, key: str) -> dict[str, Status]:
        return {}


@cache
def _opener() -> OpenerDirector:
    return build_opener(HTTPSHandler(context=ssl.create_default_context()))


class AfterFork:
    """Reads where obstore would hang. It still signs a link, if that takes no request."""

    def __init__(self, root: str) -> None:
        self._root, self._signer = root, None
        if not root.startswith("http"):
            keys = all(map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")))
            if not (keys and root.startswith("s3:")):
                raise self._refusal()
            self._signer = Bucket(root).store

    def _refusal(self) -> DistPrepError:
        return DistPrepError(
            f"{self._root}: this process was forked from one that uses obstore, so it can only "
            "read files, from a web server or from S3 with keys in the environment. Start it by "
            'spawning: for a DataLoader, pass multiprocessing_context="spawn".'
        )

    @property
    def store(self) -> Any:
        raise self._refusal()

    def listing(self, key: str) -> dict[str, Status]:
        if self._signer:
            raise self._refusal()
        return {}

    def _request(self, method: str, key: str, **headers: str) -> tuple[bytes, Status]:
        link, private = _link(self._root)
        if self._signer:
            sign = require("obstore", "cloud", f"{self._root}: using a URL").sign
            link = sign(self._signer, method, key, timedelta(hours=1))
        request = Request(link, headers=headers, method=method)
        for name, value in private.items():
            request.add_unredirected_header(name, value)
        try:
            with _opener().open(request, timeout=_timeout()) as answer:
                if headers and answer.status != 206:
                    raise OSError("range requests are not supported")
                data, found = answer.read(), answer.headers
        except HTTPError as error:
            error.close()
            kind = FileNotFoundError if error.code == 404 else OSError
            raise kind(f"{error.code} {error.reason}") from None
        size = (found["content-range"] or found["content-length"]).rpartition("/")[2]
        modified = found["last-modified"] or "Thu, 01 Jan 1970 00:00:00 GMT"  # as obstore has it
        return data, _status(int(size), found["etag"] or parsedate_to_datetime(modified))

    def head(self, key: str) -> Status:
        return (self._request("HEAD", key) if self._signer else self.get(key, 0, 1))[1]

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        return self._request("GET", key, range=f"bytes={start}-{stop - 1}")


class Hub:
    """A dataset on the Hugging Face hub, at the commit that its revision named at first use."""

    def __init__(self, name: str) -> None:
        from huggingface_hub import HfApi, HfFileSystem

        name, _, revision = name.partition("@")
        commit = HfApi().dataset_info(name, revision=unquote(revision) or None).sha
        self._files, self._root = HfFileSystem(), f"datasets/{name}@{commit}"

    @staticmethod
    def _status(found: dict[str, Any]) -> Status:
        return _status(found["size"], found["blob_id"]) if found["type"] == "file" else FOLDER

    def head(self, key: str) -> Status:
        return self._status(self._files.info(f"{self._root}/{key}"))

    def listing(self, key: str) -> dict[str, Status]:
        found: Any = self._files.ls(f"{self._root}/{key}".rstrip("/"), detail=True)
        return {os.path.basename(each["name"]): self._status(each) for each in found}

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        with self._files.open(f"{self._root}/{key}", "rb", cache_type="none") as file:
            file.seek(start)
            return file.read(stop - start), self.head(key)


@lru_cache(maxsize=256)
def _server(root: str, process: int) -> Bucket | AfterFork | Hub:
    """Connections do not survive a fork, so each process has its own."""
    if root.startswith("hf://"):
        return Hub(root.removeprefix("hf://datasets/"))
    if store.obstore_is_stale:
        return AfterFork(root)
    return Web(root) if root.startswith("http") else Bucket(root)


def ask(url: str, request: Callable[[Any, str], T]) -> T:
    """`request(server, key)`, tried again while that may help."""
    depth = 5 if url.startswith("hf://") else 3
    parts = url.rstrip("/").split("/")
    if depth == 5 and (len(parts) < 5 or parts[2] != "datasets"):
        raise FileNotFoundError(errno.ENOENT, "Not of the form hf://datasets/OWNER/NAME", url)
    depth = len(parts) if url.startswith("http") else depth
    root, key = "/".join(parts[:depth]), "/".join(parts[depth:])
    return retried(url, lambda: request(_server(root, os.getpid()), key))
