"""Files on web servers; and reading by plain HTTP in a forked process, where obstore would hang."""

import os
import ssl
from base64 import b64encode
from datetime import timedelta
from email.utils import parsedate_to_datetime
from functools import cache
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

from dist_prep.errors import DistPrepError, require
from dist_prep.storage.bucket import NO_RETRIES, Bucket, get_range
from dist_prep.storage.paths import full_urls
from dist_prep.storage.requests import Server, status_of_version, timeout
from dist_prep.storage.status import Status


def _link(url: str) -> tuple[str, dict[str, str]]:
    """What to ask a web server for, and the headers that go with it."""
    parts, headers = urlsplit(full_urls.get(url, url)), {}
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["authorization"] = "Basic " + b64encode(login).decode()
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers


class Web(Server):
    """One file on a server that answers range requests."""

    def __init__(self, url: str) -> None:
        link, headers = _link(url)
        stores = require("obstore.store", "cloud", f"{url}: using a URL")
        options = {
            "timeout": timedelta(seconds=timeout()),
            "allow_http": url.startswith("http:"),
            "default_headers": headers,
        }
        self.store = stores.HTTPStore.from_url(
            link, retry_config=NO_RETRIES, client_options=options
        )

    def head(self, key: str) -> Status:
        return self.get(key, 0, 1)[1]  # a signed link is for GET alone

    def listing(self, key: str) -> dict[str, Status]:
        return {}

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        return get_range(self.store, key, start, stop)


@cache
def _opener(redirects: type[HTTPRedirectHandler] = HTTPRedirectHandler) -> OpenerDirector:
    return build_opener(HTTPSHandler(context=ssl.create_default_context()), redirects)


class _Unfollowed(HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


def redirect_of(link: str, headers: dict[str, str]) -> str | None:
    """Where a server sends those who ask for `link`; or None if it has the file itself."""
    request = Request(link, headers=headers, method="HEAD")
    try:
        _opener(_Unfollowed).open(request, timeout=timeout()).close()
    except HTTPError as answer:
        answer.close()
        if answer.code == 404:
            raise FileNotFoundError(link) from None
        if answer.code >= 400:
            raise
        return urljoin(link, answer.headers["location"])
    return None


def plain_request(
    method: str, link: str, private: dict[str, str], part: range | None = None
) -> tuple[bytes, Status]:
    """Without obstore. The `private` headers do not follow a redirect."""
    headers = {"range": f"bytes={part.start}-{part.stop - 1}"} if part else {}
    request = Request(link, headers=headers, method=method)
    for name, value in private.items():
        request.add_unredirected_header(name, value)
    try:
        with _opener().open(request, timeout=timeout()) as answer:
            found = answer.headers
            is_all_of_it = part and not part.start and found["content-length"] == str(part.stop)
            if part and answer.status != 206 and not is_all_of_it:
                raise OSError("range requests are not supported")
            data = answer.read()
    except HTTPError as error:
        error.close()
        if error.code == 404:
            raise FileNotFoundError(link) from None
        raise
    size = (found["content-range"] or found["content-length"]).rpartition("/")[2]
    modified = found["last-modified"] or "Thu, 01 Jan 1970 00:00:00 GMT"  # as obstore has it
    return data, status_of_version(int(size), found["etag"] or parsedate_to_datetime(modified))


class AfterFork(Server):
    """Reads where obstore would hang. It still signs a link, if that takes no request."""

    def __init__(self, root: str) -> None:
        self._root, self._signer = root, None
        if not root.startswith("http"):
            keys = all(map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")))
            if not (keys and root.startswith("s3:")):
                raise self.why_read_only()
            self._signer = Bucket(root).store

    def why_read_only(self) -> DistPrepError:
        return DistPrepError(
            f"{self._root}: this process was forked from one that uses obstore, so it can only "
            "read files, from a web server or from S3 with keys in the environment. Start it by "
            'spawning: for a DataLoader, pass multiprocessing_context="spawn".'
        )

    def listing(self, key: str) -> dict[str, Status]:
        if self._signer:
            raise self.why_read_only()
        return {}

    def _request(self, method: str, key: str, part: range | None = None) -> tuple[bytes, Status]:
        link, private = _link(self._root)
        if self._signer:
            sign = require("obstore", "cloud", f"{self._root}: using a URL").sign
            link = sign(self._signer, method, key, timedelta(hours=1))
        return plain_request(method, link, private, part)

    def head(self, key: str) -> Status:
        return (self._request("HEAD", key) if self._signer else self.get(key, 0, 1))[1]

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        return self._request("GET", key, range(start, stop))
