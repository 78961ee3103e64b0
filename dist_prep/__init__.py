"""Turn text into training tokens: exact, repeatable and resumable.

The public names are those in `__all__` here and in `dist_prep.loader`. They load on first use.
"""

from dist_prep.version import VERSION as __version__  # noqa: F401

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from dist_prep.errors import DistPrepError
    from dist_prep.inputs.indexed_jsonl import IndexedJSONL
    from dist_prep.jobs.builder import PackedDatasetBuilder
    from dist_prep.jobs.encode.api import encode
    from dist_prep.jobs.shuffle import shuffle
    from dist_prep.recipe.token_dataset import TokenDataset
    from dist_prep.recipe.user_code.special import Drop, Special

__all__ = [
    "DistPrepError",
    "Drop",
    "IndexedJSONL",
    "PackedDatasetBuilder",
    "Special",
    "TokenDataset",
    "encode",
    "shuffle",
]

_HOMES = {
    "DistPrepError": "errors",
    "Drop": "recipe.user_code.special",
    "IndexedJSONL": "inputs.indexed_jsonl",
    "PackedDatasetBuilder": "jobs.builder",
    "Special": "recipe.user_code.special",
    "TokenDataset": "recipe.token_dataset",
    "encode": "jobs.encode.api",
    "shuffle": "jobs.shuffle",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
