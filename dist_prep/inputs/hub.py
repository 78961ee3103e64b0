"""A `datasets` name, as the Arrow files that the library keeps for it."""

from dist_prep.errors import InputError, require


def dataset_files(name: str, split: str) -> tuple[str, ...]:
    datasets = require("datasets", "datasets", f"{name}: no such file, and loading it by name")
    if not split.isidentifier():
        raise InputError(
            f"--split {split} is not supported: name one whole split, and use --count."
        )
    try:
        files = datasets.load_dataset(name, split=split).cache_files
    except Exception as error:
        raise InputError(
            f"{name}: no such file, and `datasets` cannot load its split {split!r}: "
            f"{str(error).partition(chr(10))[0]}"
        ) from None
    return tuple(file["filename"] for file in files)
