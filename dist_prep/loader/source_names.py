"""Giving each of a loader's sources, and its weight, a name."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_prep.datasets.group.opening import paths_in
from dist_prep.errors import UsageError
from dist_prep.loader.sources.recognize import holds_documents
from dist_prep.storage.paths import without_secrets


def named_sources(sources: Any) -> dict[str, Any]:
    """A path is named by its last part, so that a dataset may move between runs."""
    if isinstance(sources, Mapping):
        if not sources or not all(isinstance(name, str) for name in sources):
            raise UsageError("sources must map one or more names, as strings, to sources.")
        return dict(sources)
    if isinstance(sources, str):
        sources = paths_in(sources)
    elif isinstance(sources, os.PathLike):
        sources = [sources]
    if not isinstance(sources, list | tuple) or holds_documents(sources):
        return {"source": sources}
    if not all(isinstance(each, str | os.PathLike) for each in sources):
        raise UsageError("sources that are not paths need names. Pass a dict.")
    paths = list(map(without_secrets, sources))  # names go into states and messages
    names = [os.path.basename(path.rstrip("/")) for path in paths]
    if not paths or len(set(paths)) < len(paths):
        raise UsageError(f"sources is {paths}. Name each source once.")
    return dict(zip(names if len(set(names)) == len(names) else paths, sources, strict=True))


def named_weights(weights: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(weights, Mapping):
        values = weights.split(",") if isinstance(weights, str) else np.ravel(weights).tolist()
        if len(values) != len(names):
            raise UsageError(
                f"there are {len(values)} weights for the sources {names}. Give one each."
            )
        return dict(zip(names, values, strict=True))
    if set(weights) != set(names):
        raise UsageError(f"the weights name {list(weights)}, but the sources are {names}.")
    return dict(weights)
