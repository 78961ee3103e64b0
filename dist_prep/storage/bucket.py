"""S3, Google Cloud Storage and Azure, through obstore."""

import logging
import os
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import Any

from dist_prep.errors import conflict, require
from dist_prep.storage.requests import FOLDER, Server, status_of_version, timeout
from dist_prep.storage.status import Status

log = logging.getLogger(__name__)
PART_BYTES = 32 << 20  # of a multipart upload, which may have 10,000
NO_RETRIES = {"max_retries": 0}  # `retried` does it, for a body that is cut short as well


def _of_object(meta: dict[str, Any]) -> Status:
    return status_of_version(meta["size"], meta["e_tag"] or meta["last_modified"])


def get_range(store: Any, key: str, start: int, stop: int) -> tuple[bytes, Status]:
    """From any of obstore's stores."""
    found = store.get(key, options={"range": (start, stop)})
    status = _of_object(found.meta)
    return bytes(found.bytes()), status


class Bucket(Server):
    def __init__(self, root: str) -> None:
        stores = require("obstore.store", "cloud", f"{root}: using a URL")
        # Giving any option hides those in the environment.
        plain = (os.environ.get(f"{each}_ALLOW_HTTP", "") for each in ("AWS", "AZURE", "GOOGLE"))
        options = {
            "timeout": timedelta(seconds=timeout()),
            "allow_http": any(each.lower() in ("1", "true") for each in plain),
        }
        self._root = root
        self.store = stores.from_url(root, retry_config=NO_RETRIES, client_options=options)

    def head(self, key: str) -> Status:
        return _of_object(self.store.head(key))

    def listing(self, key: str) -> dict[str, Status]:
        found = self.store.list_with_delimiter(key or None)
        folders = dict.fromkeys(map(os.path.basename, found["common_prefixes"]), FOLDER)
        objects = (each for each in found["objects"] if each["path"] != key)
        return {os.path.basename(each["path"]): _of_object(each) for each in objects} | folders

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        return get_range(self.store, key, start, stop)

    def put(self, key: str, data: bytes) -> None:
        self.store.put(key, data, use_multipart=False)

    def upload(self, key: str, staged: str) -> None:
        self.store.put(key, Path(staged), chunk_size=PART_BYTES, max_concurrency=4)

    def copy(self, source: str, key: str) -> None:
        self.store.copy(source, key)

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
        self.store.put(key, data, mode=mode)

    def abandon_uploads(self, keys: Collection[str]) -> None:
        """S3 bills for a killed upload's parts until they are removed. obstore cannot list them."""
        scheme, _, name = self._root.partition("://")
        if scheme != "s3":
            return
        boto3 = require("boto3", "cloud", f"{self._root}: removing unfinished uploads")
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        client = boto3.client("s3", endpoint_url=endpoint)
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
