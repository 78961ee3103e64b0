"""LLaMA2-Accessory's packed files: one pickle of a list of rows, each a list of ints."""

import pickle
from array import array
from typing import NoReturn

import numpy as np

from dist_prep.cluster.comm import Array
from dist_prep.errors import FormatError


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """A pickle can run code only through a class or function, so it gets none."""
        raise ValueError(f"it refers to {module}.{name}")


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
