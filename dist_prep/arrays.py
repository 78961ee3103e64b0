"""The types in which data moves between layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Bytes = bytes | bytearray | memoryview | Array


def as_bytes(data: Bytes) -> memoryview:
    if isinstance(data, np.ndarray):
        return np.ascontiguousarray(data).ravel().view(np.uint8).data
    return memoryview(data)
