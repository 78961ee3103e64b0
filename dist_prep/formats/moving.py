"""Finding a run's files again after the project's folder has been moved or copied as a whole."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from dist_prep.storage.paths import is_url, real


def folder_of(prefix: str) -> str:
    """What a run records under "folder"."""
    return real(os.path.dirname(prefix) or ".")


def mover(run: Mapping[str, Any], prefix: str) -> Callable[..., str]:
    """From a path that the run of this dataset recorded, to where that file is now.

    It is the file that lies from the dataset as it did then, if there is one; so a copy of a
    project reads its own inputs. A `witness` is what must follow that path to make a file's name.
    """
    then = run.get("folder")
    now = folder_of(prefix) if isinstance(then, str) else then

    def moved(path: str, witness: str = "") -> str:
        if not isinstance(path, str) or not os.path.isabs(path) or now == then:
            return path
        if not isinstance(then, str) or is_url(then) or is_url(str(now)):
            return path
        beside = os.path.normpath(os.path.join(str(now), os.path.relpath(path, then)))
        return beside if os.path.exists(beside + witness) else path

    return moved
