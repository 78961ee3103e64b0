"""Small JSON files in a work folder, by which one run tells the next what it has done.

Each carries a checksum, so a torn one counts as missing.
"""

import json
from contextlib import suppress
from typing import Any

import xxhash

from dist_prep.storage import store, writing


def digest(*values: object) -> bytes:
    return xxhash.xxh3_128_digest(json.dumps(values, sort_keys=True).encode())


def read_checked(path: str) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        found = json.loads(store.read(path))
        if digest(found["note"]).hex() == found["checksum"]:
            return dict(found["note"])
    return None


def write_checked(path: str, note: dict[str, Any]) -> None:
    writing.put(path, json.dumps({"checksum": digest(note).hex(), "note": note}).encode())
