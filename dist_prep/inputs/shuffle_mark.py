"""How a shuffle's output is known for what it is, since JSONL has no room to say so.

Its receipt tells. The outputs of release 2e5837b have an extended attribute instead, which names
their job and their first and last input.
"""

import json
import os
import sys
from contextlib import suppress

from dist_prep.inputs.jsonl_index import sample_hash
from dist_prep.storage import receipt
from dist_prep.storage.files import File
from dist_prep.storage.receipt import Receipt

_ATTRIBUTE = "user.dist_prep.shuffle"


def read(path: str, size: int) -> Receipt | None:
    """The receipt of the file at `path`, if a shuffle wrote it and nothing has replaced it."""
    name = os.path.basename(path)
    if found := receipt.read_receipt(receipt.of_file(path)):
        if found.files.get(name) != size:
            return None
        with File(path) as file:
            return found if found.sample == f"{sample_hash(file, size):016x}" else None
    if sys.platform == "linux":
        with suppress(OSError, ValueError, TypeError):
            job, *inputs = json.loads(os.getxattr(path, _ATTRIBUTE))
            paths = {each: os.path.join(os.path.dirname(path), each) for each in inputs}
            sizes = {n: os.path.getsize(p) if os.path.exists(p) else 0 for n, p in paths.items()}
            return Receipt({name: size}, job=job, shuffled_from=sizes)
    return None
