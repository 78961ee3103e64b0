"""A receipt: the record of an output that has no manifest, such as an export or a shuffled file.

It says which files dist_prep wrote, and so which ones a later job may replace. It also keeps the
facts that those files have no room for.
"""

import os
from dataclasses import dataclass

from dist_prep.storage.stored_json import dump, read_record, stated

ENDING = ".dist_prep"
UNFINISHED = "_UNFINISHED"  # stands in a bucket's folder while an export fills it
FORMAT = "dist_prep.receipt"
VERSION = 1


@dataclass(frozen=True)
class Receipt:
    """All paths are relative to the receipt's folder."""

    files: dict[str, int]  # their sizes
    job: str | None = None  # the identity of the job that wrote them
    sample: str | None = None  # the sampled hash of a shuffled file
    shuffled_from: dict[str, int] | None = None  # the sizes of a shuffle's inputs
    dataset: str | None = None  # the name of the dataset that an export was made from
    eod: int | None = None  # the id that ends an export's documents, even if it is not stored
    holdout_of: str | None = None  # the folder of the export that this one validates
    splits: dict[str, str] | None = None  # "train" or "valid", by file; "*" stands for all
    padding: dict[str, int] | None = None  # by file, the tokens at its end that are not data

    def to_bytes(self) -> bytes:
        return dump({"format": FORMAT, "version": VERSION, **stated(self)})


def of_folder(folder: str) -> str:
    """The path of an export's receipt. It is hidden, so that no trainer's glob takes it."""
    return os.path.join(folder, ENDING)


def of_file(path: str) -> str:
    return path + ENDING


def of_chunks(prefix: str) -> str:
    """The path for a builder's lit chunks, whose reader takes all that starts with `prefix`."""
    folder, name = os.path.split(prefix)
    return os.path.join(folder, f".{name}{ENDING}")


def read_receipt(path: str) -> Receipt | None:
    """None if there is no receipt of ours."""
    return read_record(path, Receipt, FORMAT, VERSION, lambda receipt: receipt.files)
