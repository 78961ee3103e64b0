"""LLaMA2-Accessory's packed files: one pickle of a list of rows, each a list of ints."""

import json
import os
import pickle
from array import array
from collections.abc import Iterable, Iterator
from typing import NoReturn

import numpy as np

from dist_prep.arrays import Array, Bytes
from dist_prep.errors import FormatError
from dist_prep.storage import receipt
from dist_prep.storage.files import write_file


def pickled(tokens: Iterable[Array], row: int) -> Iterator[Bytes]:
    """A pickle of the tokens in rows, made with NumPy: Python's ints take 20 times the room."""
    yield pickle.PROTO + b"\2" + pickle.EMPTY_LIST
    rest = None
    for some in tokens:
        some = some if rest is None else np.concatenate([rest, some])
        rest, narrow = some[len(some) // row * row :], some.itemsize == 2
        item = np.dtype([("code", "S1"), ("id", "<u2" if narrow else "<i4")])
        rows = np.empty(len(some) // row, [("open", "S2"), ("ids", item, (row,)), ("close", "S2")])
        rows["open"] = pickle.EMPTY_LIST + pickle.MARK
        rows["close"] = pickle.APPENDS + pickle.APPEND
        rows["ids"]["code"] = pickle.BININT2 if narrow else pickle.BININT
        rows["ids"]["id"] = some[: len(some) - len(rest)].reshape(-1, row)
        yield rows
    yield pickle.STOP


def write_meta(folder: str, names: list[str]) -> None:
    write_file(
        os.path.join(folder, "PretrainMetaPacked.json"), json.dumps(names, indent=1).encode()
    )


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """A pickle can run code only through a class or function, so it gets none."""
        raise ValueError(f"it refers to {module}.{name}")


def without_padding(path: str, tokens: Array) -> Array:
    """An export's receipt says how much there is. Accessory's own script pads each file with 0."""
    folder, name = os.path.split(path)
    listing = receipt.read_receipt(receipt.of_folder(folder))
    if listing and listing.files.get(name) == os.path.getsize(path):
        return tokens[: len(tokens) - (listing.padding or {}).get(name, 0)]
    return tokens[: len(tokens) - int((tokens[::-1] != 0).argmax())] if tokens.any() else tokens[:0]


def read_tokens(path: str) -> Array:
    """The rows, joined."""
    tokens = array("I")
    with open(path, "rb") as file:
        try:
            rows = _PlainData(file).load()
            if type(rows) is not list:
                raise ValueError(f"it holds a {type(rows).__name__}")
            for row in rows:
                tokens.fromlist(row)
        except OSError:
            raise
        except Exception as error:
            raise FormatError(
                f"{path}: not a pickled list of lists of token ids: {error}. Write it again."
            ) from None
    joined = np.frombuffer(tokens, np.uint32)
    return joined.astype(np.uint16) if joined.max(initial=0) < 1 << 16 else joined
