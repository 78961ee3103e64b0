"""Datasets on the Hugging Face hub, for `hf://` URLs.

The hub limits its API calls and its *resolves*, which turn a file's name into a link. Reading from
such a link is free. So only listing calls the API, and a link is kept until it runs out.
"""

import os
from threading import Lock
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from dist_prep.storage.paths import hub_commits, hub_links
from dist_prep.storage.requests import FOLDER, Server, status_of_version
from dist_prep.storage.status import Status
from dist_prep.storage.web import plain_request, redirect_of

_MOST_REDIRECTS = 5
_RUN_OUT = (400, 401, 403, 410)  # what a server answers to an old link
_locks: dict[tuple[int, str], Lock] = {}


def _lock_for(address: str) -> Lock:
    """Keeps threads from resolving one file twice. A fork leaves the held locks behind."""
    return _locks.setdefault((os.getpid(), address), Lock())


def _status(entry: Any) -> Status:
    return status_of_version(entry.size, entry.blob_id) if hasattr(entry, "blob_id") else FOLDER


def _headers_for(link: str, address: str) -> dict[str, str]:
    """The user's token goes only to the hub itself, which has the file's `address`."""
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    return build_hf_headers() if urlsplit(link).netloc == urlsplit(address).netloc else {}


def _read(link: str, address: str, part: range) -> bytes:
    return plain_request("GET", link, _headers_for(link, address), part)[0]


class Hub(Server):
    """One dataset, at the commit that its revision named at first use."""

    def __init__(self, name_and_revision: str) -> None:
        from huggingface_hub import HfApi

        self._api = HfApi()
        self._name, _, revision = name_and_revision.partition("@")
        if name_and_revision not in hub_commits:
            info = self._api.dataset_info(self._name, revision=unquote(revision) or None)
            hub_commits[name_and_revision] = str(info.sha)
        self._where: dict[str, Any] = {
            "repo_type": "dataset",
            "revision": hub_commits[name_and_revision],
        }

    def head(self, key: str) -> Status:
        if not key:
            return FOLDER
        for entry in self._api.get_paths_info(self._name, [key], **self._where):
            return _status(entry)
        raise FileNotFoundError(key)

    def listing(self, key: str) -> dict[str, Status]:
        entries = self._api.list_repo_tree(self._name, key or None, **self._where)
        return {os.path.basename(each.path): _status(each) for each in entries}

    def _link(self, address: str) -> str:
        """The library's own call does not give the link of every file, so ask the hub directly."""
        with _lock_for(address):
            if address not in hub_links:
                link = address
                for _ in range(_MOST_REDIRECTS):  # a renamed dataset has one on the hub itself
                    headers = _headers_for(link, address)
                    if not headers or not (further := redirect_of(link, headers)):
                        break
                    link = further
                hub_links[address] = link
            return hub_links[address]

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, None]:
        from huggingface_hub import hf_hub_url

        address = hf_hub_url(self._name, key, **self._where)
        link = self._link(address)
        try:
            return _read(link, address, range(start, stop)), None
        except HTTPError as error:
            if error.code not in _RUN_OUT:
                raise
        with _lock_for(address):
            if hub_links.get(address) == link:
                del hub_links[address]
        return _read(self._link(address), address, range(start, stop)), None
