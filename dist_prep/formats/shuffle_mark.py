"""The extended attribute on a shuffle's output. JSONL has no room to say which job wrote it.

It is a convenience: where the file system has no such attributes, a file simply has no mark.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

_NAME = "user.dist_prep.shuffle"


def write(path: str, final: str, job: str, sources: Sequence[str]) -> None:
    """Mark the file at `path`, which is to become `final`, with its job and some of its inputs."""
    relative = [os.path.relpath(os.path.realpath(each), os.path.dirname(final)) for each in sources]
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(path, _NAME, json.dumps([job, *relative]).encode())


def read(path: str) -> tuple[str | None, list[str]]:
    """(the job, the inputs' paths)."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError, TypeError):
            job, *relative = json.loads(os.getxattr(path, _NAME))
            return job, [os.path.join(os.path.dirname(path), each) for each in relative]
    return None, []
