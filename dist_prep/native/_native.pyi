from collections.abc import Callable

from dist_prep.arrays import Array, Bytes
from dist_prep.native.tables import Tables

PADDING: int

class Kernel:
    def __new__(cls, tables: Tables, classify: Callable[[int], None], /) -> Kernel: ...
    def room(self, size: int, texts: int, /) -> int: ...
    def encode(
        self, data: Array, starts: Array, stops: Array, out: Array, lengths: Array, /
    ) -> int: ...
    def normalize(
        self, data: Array, starts: Array, stops: Array, out: Array, sizes: Array, /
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
def fold_without_links(table: Array, text: Bytes, /) -> str: ...
def needs_nfkc(table: Array, data: Array, starts: Array, stops: Array, out: Array, /) -> None: ...
def sketches(
    table: Array,
    data: Array,
    starts: Array,
    stops: Array,
    parts: int,
    first_answer: int,
    out: Array,
    /,
) -> None: ...
def similarities(ours: Array, theirs: Array, parts: int, out: Array, /) -> None: ...
def word_runs(
    table: Array, data: Array, starts: Array, stops: Array, /, *sought: int | Array
) -> None: ...
def spell(
    pieces: Array,
    edges: Array,
    tokens: Array,
    width: int,
    bounds: Array,
    out: Bytes,
    ends: Array,
    /,
) -> bool: ...
