class Kernel:
    def __new__(
        cls,
        vocab_size: int,
        unknown: int,
        width: int,
        chars: bytes,
        merges: bytes,
        byte_ids: bytes,
        cuts: bytes,
        frozen: tuple[tuple[tuple[bytes, int], ...], ...],
        /,
    ) -> Kernel: ...
    def encode(self, texts: list[str], prefix: int, /) -> tuple[bytes, bytes]: ...

def splits(symbols: dict[str, int], /) -> bytes: ...
