"""S3, Google Cloud Storage and Azure, through obstore."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from dist_prep.errors import DistPrepError, conflict, require
from dist_prep.storage.aws import is_on, s3_settings
from dist_prep.storage.requests import FOLDER, TRIES, Server, status_of_version, timeout
from dist_prep.storage.status import Status

log = logging.getLogger(__name__)
PART_BYTES = 32 << 20  # of a multipart upload
_MOST_PARTS = 10_000
NO_RETRIES = {"max_retries": 0}  # `retried` does it, for a body that is cut short as well
# Only obstore can send one part again, so uploads use its retries.
_PART_RETRIES = {"max_retries": TRIES, "backoff": {"init_backoff": timedelta(seconds=0.05)}}
_NO_CONDITIONS = "AWS_CONDITIONAL_PUT"  # obstore's variable; "disabled" turns them off


def _of_object(meta: dict[str, Any]) -> Status:
    return status_of_version(meta["size"], meta["e_tag"] or meta["last_modified"])


def warn_of_hidden(url: str, status: Status) -> None:
    """For an object that has the name of a prefix. An empty one only marks that folder."""
    if status.size:
        log.warning("%s: left out this object, since the prefix %s/ has its name", url, url)


def get_range(store: Any, key: str, start: int, stop: int) -> tuple[bytes, Status]:
    """From any of obstore's stores."""
    found = store.get(key, options={"range": (start, stop)})
    status = _of_object(found.meta)
    return bytes(found.bytes()), status


def _certificates(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise DistPrepError(
            f"{path}: {error.strerror}. Check ca_bundle or AWS_CA_BUNDLE."
        ) from None


class Bucket(Server):
    def __init__(self, root: str) -> None:
        self._stores = require("obstore.store", "cloud", f"{root}: using a URL")
        self._root, self._settings = root, s3_settings(root) if root.startswith("s3:") else {}
        self._ca_bundle = self._settings.pop("ca_bundle", None)
        self._has_conditions = os.environ.get(_NO_CONDITIONS) != "disabled"
        self.store = self._connected(NO_RETRIES)

    def _connected(self, retries: object) -> Any:
        # Giving any option hides those in the environment.
        allows_http = any(is_on(f"{each}_ALLOW_HTTP") for each in ("AWS", "AZURE", "GOOGLE"))
        options: dict[str, Any] = {
            "timeout": timedelta(seconds=timeout()),
            "allow_http": allows_http or self._settings.get("endpoint", "").startswith("http:"),
        }
        if self._ca_bundle:
            options["root_certificate"] = _certificates(self._ca_bundle)
        return self._stores.from_url(
            self._root, retry_config=retries, client_options=options, **self._settings
        )

    @cached_property
    def _for_parts(self) -> Any:
        return self._connected(_PART_RETRIES)

    def head(self, key: str) -> Status:
        return _of_object(self.store.head(key))

    def listing(self, key: str) -> dict[str, Status]:
        found = self.store.list_with_delimiter(key or None)
        folders = dict.fromkeys(map(os.path.basename, found["common_prefixes"]), FOLDER)
        objects = {
            os.path.basename(each["path"]): _of_object(each)
            for each in found["objects"]
            if each["path"] != key
        }
        for name in objects.keys() & folders.keys():
            warn_of_hidden(f"{self._root}/{os.path.join(key, name)}", objects[name])
        return objects | folders

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        return get_range(self.store, key, start, stop)

    def put(self, key: str, data: bytes) -> None:
        self.store.put(key, data, use_multipart=False)

    def upload(self, key: str, data: Path | Iterator[bytes], size: int) -> None:
        part = max(PART_BYTES, -(-size // _MOST_PARTS))
        store = self._for_parts if size > part else self.store
        store.put(key, data, chunk_size=part, max_concurrency=4)

    def delete(self, key: str) -> None:
        self.store.delete(key)

    def replace(self, key: str, data: bytes, expected: bytes | None) -> None:
        try:
            found = self.store.get(key)
            mode: object = {name: tag for name in ("e_tag", "version") if (tag := found.meta[name])}
            there: bytes | None = bytes(found.bytes())
        except FileNotFoundError:
            mode, there = "create", None
        if there == data:  # an earlier try arrived, and its answer did not
            return
        if there != expected:
            raise conflict(f"{self._root}/{key}")
        self.store.put(key, data, mode=mode if self._has_conditions else "overwrite")

    def check_conditions(self, key: str) -> None:
        """Write `key`, and try to replace a version that it never had. The server must refuse.

        The key must exist, since some servers accept any condition on a missing one.
        """
        if not self._has_conditions or not self._root.startswith("s3:"):
            return
        from obstore import exceptions

        self.put(key, b"")
        try:
            self.store.put(key, b"", mode={"e_tag": '"0"'})
        except (exceptions.PreconditionError, FileNotFoundError):
            return
        except exceptions.BaseError as error:
            if not re.search(r"501 Not Implemented|\b(NotImplemented|InvalidArgument)", str(error)):
                raise
        finally:
            self.delete(key)
        raise DistPrepError(
            f"{self._root}: the server lacks conditional writes, so two jobs on one output could "
            f"undo each other. If you run only one at a time, set {_NO_CONDITIONS}=disabled."
        )

    def abandon_uploads(self, keys: Collection[str]) -> None:
        """S3 bills for a killed upload's parts until they are removed. obstore cannot list them."""
        scheme, _, name = self._root.partition("://")
        if scheme != "s3":
            return
        boto3 = require("boto3", "cloud", f"{self._root}: removing unfinished uploads")
        client = boto3.client("s3", endpoint_url=self._settings.get("endpoint"))
        pages = client.get_paginator("list_multipart_uploads")
        try:
            start = os.path.commonprefix(list(keys))  # noqa: RUF071 (S3 compares characters)
            for page in pages.paginate(Bucket=name, Prefix=start):
                for upload in page.get("Uploads", ()):
                    if upload["Key"] in keys:
                        client.abort_multipart_upload(
                            Bucket=name, Key=upload["Key"], UploadId=upload["UploadId"]
                        )
        except client.exceptions.ClientError as error:
            log.warning(
                "%s: the uploads of a killed run could not be removed: %s", self._root, error
            )
