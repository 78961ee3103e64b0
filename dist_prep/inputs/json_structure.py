"""Finding the brackets and commas of JSON text that arrives in blocks, without parsing it."""

import numpy as np

from dist_prep.arrays import Array

_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NOTABLE = bytes(byte in b'[]{},"\n' for byte in range(256))


class Structure:
    def __init__(self) -> None:
        self.depth, self.in_string, self._escaped = 0, False, False

    def scan(self, block: bytes) -> tuple[Array, Array, Array]:
        """The places of the brackets and commas, the depth after each, and newlines in strings."""
        plain = b"_" + block[1:] if self._escaped and block else block
        plain = plain.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = plain.endswith(b"\\") if block else self._escaped
        places = np.flatnonzero(np.frombuffer(plain.translate(_NOTABLE), bool))
        marks = np.frombuffer(plain, np.uint8)[places]
        quotes, newlines = marks == ord('"'), marks == ord("\n")
        inside = np.logical_xor.accumulate(np.append(self.in_string, quotes))
        outside = ~(inside[1:] | quotes | newlines)
        depths = np.cumsum(np.append(self.depth, _STEPS[marks[outside]]))
        self.depth, self.in_string = int(depths[-1]), bool(inside[-1])
        return places[outside], depths[1:], places[newlines & inside[1:]]


def has_more_values(line: bytes, most: int) -> bool:
    if line.count(b",") <= most:
        return False
    structure, count = Structure(), 0
    for at in range(0, len(line), 1 << 20):
        block = line[at : at + (1 << 20)]
        count += np.frombuffer(block, np.uint8)[structure.scan(block)[0]].tobytes().count(b",")
        if count > most:
            return True
    return False
