"""What an export is asked to do, and what it reports."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ExportSettings:
    prefix: str
    format: str
    output: str
    seq_len: int = 2048
    shards: int | None = None
    eod_id: int | None = None
    tokenizer: str | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class ExportSummary:
    files: int
    tokens: int
    dtype: str
    notes: list[str]
    already_complete: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
