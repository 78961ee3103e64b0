from collections.abc import Callable

from dist_prep.arrays import Array, Bytes

PADDING: int

class Kernel:
    def __new__(
        cls,
        vocab_size: int,
        unknown: int,
        width: int,
        prefix: int,
        merges: Array,
        byte_ids: Array,
        char_ids: Array,
        pair_cuts: Array,
        pieces: Array,
        piece_edges: Array,
        whole_ids: Array,
        raw_literals: Array,
        raw_literals_edges: Array,
        raw_literals_ids: Array,
        normalized_literals: Array,
        normalized_literals_edges: Array,
        normalized_literals_ids: Array,
        steps: Array,
        cut_tables: bytes,
        classes: Array,
        classify: Callable[[int], None],
        /,
    ) -> Kernel: ...
    def room(self, size: int, texts: int, /) -> int: ...
    def encode(
        self, data: Array, starts: Array, stops: Array, out: Array, lengths: Array, /
    ) -> int: ...
    def classes_in(self, data: Array, starts: Array, stops: Array, out: Array, /) -> int: ...

def splits(pieces: Bytes, edges: Array, /) -> bytes: ...
def extract(
    data: Bytes,
    starts: Array,
    stops: Array,
    names: Array,
    name_edges: Array,
    parents: Array,
    wanted: Array,
    out: Array,
    found: Array,
    sure: Array,
    /,
) -> int: ...
def find_records(text: Bytes, base: int, at_line_start: bool, out: Array, /) -> tuple[int, int]: ...
def gather(source: Bytes, starts: Array, sizes: Array, out: Bytes, /) -> None: ...
def exit_after_a_signal(signals: int, seconds: int, code: int, message: bytes, /) -> None: ...
def vector_path(portable: bool = ..., /) -> str: ...
