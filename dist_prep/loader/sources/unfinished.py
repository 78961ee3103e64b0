"""Refusing a folder in which a job has not finished, since its data would be missing unnoticed."""

import os
import re
from collections.abc import Sequence

from dist_prep.datasets.manifest import read_manifest
from dist_prep.errors import InputError
from dist_prep.storage import receipt, store
from dist_prep.storage.signed import is_signed, signed_paths


def _has_output(output: str) -> bool:
    """An older output stays whole while a job replaces it or adds to it."""
    receipts = receipt.of_folder(output), receipt.of_file(output), receipt.of_chunks(output)
    return bool(read_manifest(output)) or any(map(store.is_file, receipts))


def unfinished(output: str) -> InputError:
    return InputError(
        f"{output}: its job has not finished, so its data would be missing. Run that command "
        f"again; or, to do without it, remove {output}.work and any files of that job."
    )


def refuse_unfinished(path: str, left_out: Sequence[str]) -> None:
    """`left_out` is what was found under `path` and not taken."""
    folders = {
        os.path.dirname(each) if is_signed(os.path.basename(each)) else each for each in left_out
    }
    if not store.is_file(path):  # a folder that an export is filling, or a glob for datasets
        pattern = re.sub(r"\.(idx|bin|json)$|/*$", "", path, count=1) + ".work"
        folders.update([pattern] if store.is_folder(path) else store.matches(pattern))
    for marker in (each for each in left_out if os.path.basename(each) == receipt.UNFINISHED):
        raise unfinished(os.path.dirname(marker))
    for folder in sorted(folders):
        output = folder.removesuffix(".work")
        if output != folder and signed_paths(folder) and not _has_output(output):
            raise unfinished(output)
