"""Datasets on the Hugging Face hub, for `hf://` URLs."""

import os
from typing import Any
from urllib.parse import unquote

from dist_prep.storage.requests import FOLDER, Server, status_of_version
from dist_prep.storage.status import Status


class Hub(Server):
    """A dataset on the Hugging Face hub, at the commit that its revision named at first use."""

    def __init__(self, name: str) -> None:
        from huggingface_hub import HfApi, HfFileSystem

        name, _, revision = name.partition("@")
        commit = HfApi().dataset_info(name, revision=unquote(revision) or None).sha
        self._files, self._root = HfFileSystem(), f"datasets/{name}@{commit}"

    @staticmethod
    def _status(found: dict[str, Any]) -> Status:
        return (
            status_of_version(found["size"], found["blob_id"])
            if found["type"] == "file"
            else FOLDER
        )

    def head(self, key: str) -> Status:
        return self._status(self._files.info(f"{self._root}/{key}"))

    def listing(self, key: str) -> dict[str, Status]:
        found: Any = self._files.ls(f"{self._root}/{key}".rstrip("/"), detail=True)
        return {os.path.basename(each["name"]): self._status(each) for each in found}

    def get(self, key: str, start: int, stop: int) -> tuple[bytes, Status]:
        with self._files.open(f"{self._root}/{key}", "rb", cache_type="none") as file:
            file.seek(start)
            return file.read(stop - start), self.head(key)
