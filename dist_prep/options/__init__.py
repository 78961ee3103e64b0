"""Every option of `encode`, declared once.

A field says how its flag is spelled and explained, which step uses it, and what a change of it
invalidates. The parser, the manifest's record, a job's keys and the messages about what changed
all derive from that. This module loads no library, so that `--help` stays quick.

To add an option, add a field here and a keyword to `encode`. If it filters records or documents,
name a module of `recipe/steps` as its `step`.
"""

from dataclasses import dataclass, fields
from typing import Any

from dist_prep.options import values
from dist_prep.options.kinds import Effect, Heading, Option, option
from dist_prep.options.quantities import fraction, parse_count, positive_number

MEMORY = 1 << 30
LEAST_MEMORY = 1 << 16
MAX_RECORD = 256 << 20


@dataclass(frozen=True)
class Options:
    """Make one with `parse_options`, which checks it. Steps run in the order of their fields."""

    dry_run: bool = option(
        False, Effect.NOTHING, Heading.START, "show the first document and estimates; write nothing"
    )
    shuffle: bool = option(
        False,
        Effect.DOCUMENTS,
        Heading.START,
        "write the documents in a random order",
        combined=True,
    )
    holdout: float | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.START,
        "write this share to PREFIX_valid",
        metavar="FRACTION",
        parse=fraction,
    )
    on_error: str = option(
        "fail",
        Effect.JOB,
        Heading.START,
        "at a bad record (default: fail)",
        choices=("fail", "skip"),
    )

    split: str | None = option(
        None,
        Effect.FILES,
        Heading.FILES,
        "take only this split of a folder, such as train; or all",
        metavar="NAME",
    )
    include: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.FILES,
        "take only such files; may be repeated",
        metavar="GLOB",
        parse=values.texts,
    )
    exclude: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.FILES,
        "leave out such files; may be repeated",
        adds_to_a_job_file=True,
        metavar="GLOB",
        parse=values.texts,
    )
    data_root: str | None = option(
        None,
        Effect.FILES,
        Heading.FILES,
        "base of a list's relative paths (default: its folder)",
        metavar="DIR",
        parse=values.path,
    )
    index_dir: str | None = option(
        None,
        Effect.NOTHING,
        Heading.FILES,
        "keep JSONL indexes here, not beside the inputs",
        metavar="DIR",
        parse=values.path,
    )
    text_unit: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.FILES,
        "a record of plain text (default: file)",
        choices=("file", "paragraph", "line"),
    )
    quoting: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.FILES,
        "whether quotation marks enclose the fields of CSV and TSV, or are text",
        choices=("on", "off"),
    )

    where: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.RECORDS,
        "keep those that pass, as in 'score >= 3 and lang == \"en\"'; may be repeated",
        metavar="EXPR",
        parse=values.all_of,
        repeats=True,
        step="where",
    )
    lines_dir: str | None = option(
        None,
        Effect.NOTHING,
        Heading.RECORDS,
        'where lines("file") looks (default: the current folder)',
        metavar="DIR",
        parse=values.path,
    )

    key: tuple[str, ...] = option(
        ("text",),
        Effect.DOCUMENTS,
        Heading.TEXT,
        "the field with the text (default: text); a.b is nested; repeat for more datasets",
        parse=values.texts,
        combined=True,
    )
    align_keys: bool = option(
        False,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "keep the keys' datasets document for document",
        combined=True,
    )
    map: Any = option(  # noqa: RUF009
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "your function from a record to a text, another record, or None",
        metavar="MODULE:FUNCTION",
        parse=values.filled,
        step="map",
        combined=True,
    )
    map_depends: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.TEXT,
        "a file or folder that the function's results depend on; may be repeated",
        metavar="FILE",
        parse=values.paths,
        step="map",
    )
    template: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        r"join fields, as in '{title}\n\n{body}'",
        metavar="TEXT",
        parse=values.filled,
        as_typed=values.unescaped,
        step="text",
        stored_as="text_template",
    )
    chat: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "the field with a list of messages; stores a loss mask",
        metavar="KEY",
        parse=values.filled,
        combined=True,
    )
    chat_template: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "a Jinja template (default: the tokenizer's)",
        metavar="FILE",
        parse=values.path,
        combined=True,
    )
    chat_arg: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "a default for the template, as in enable_thinking=false; may be repeated",
        metavar="NAME=JSON",
        parse=values.assignments,
        repeats=True,
    )
    train_on: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "which turns the mask covers (default: assistant)",
        choices=("assistant", "last", "all"),
    )
    prompt: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "a field that is not trained on; --completion or a pair follows it",
        metavar="KEY",
        parse=values.filled,
    )
    completion: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "the field that is trained on",
        metavar="KEY",
        combined=True,
    )
    chosen: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "the better answer of a preference pair; goes to PREFIX_chosen",
        metavar="KEY",
        parse=values.filled,
    )
    rejected: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.TEXT,
        "the worse answer; goes to PREFIX_rejected",
        metavar="KEY",
        parse=values.filled,
    )
    split_sentences: bool = option(
        False, Effect.DOCUMENTS, Heading.TEXT, "one sequence a sentence; needs NLTK", combined=True
    )
    keep_newlines: bool = option(
        False, Effect.DOCUMENTS, Heading.TEXT, "keep the spaces between sentences"
    )
    lang: str = option(
        "english",
        Effect.DOCUMENTS,
        Heading.TEXT,
        "the sentence splitter's language (default: english)",
        needs=("split_sentences",),
        combined=True,
    )

    filter: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.QUALITY,
        "apply the rules of a filter, such as fineweb; see `dist-prep filters`; may be repeated",
        metavar="NAME|FILE.toml",
        parse=values.paths,
        step="filter",
    )
    score: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.QUALITY,
        "give each record the field NAME from a fastText model or MODULE:FUNCTION; may be repeated",
        metavar="NAME=MODEL",
        parse=values.scores,
        step="score",
    )
    redact: tuple[str, ...] = option(
        (),
        Effect.DOCUMENTS,
        Heading.QUALITY,
        "mask some of email,ip,secret",
        metavar="KINDS",
        parse=values.redactions,
        step="redact",
    )
    sample: float | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.RECORDS,
        "keep this share, picked by --seed",
        metavar="FRACTION",
        parse=values.share,
        step="sample",
    )
    decontaminate: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.CLEANING,
        "drop a record that holds much of a text in these benchmarks; may be repeated",
        metavar="PATH",
        parse=values.paths,
        step="decontaminate",
        adds_to_a_job_file=True,
    )
    decontaminate_key: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.CLEANING,
        "use only this field of the benchmarks (default: every text); may be repeated",
        metavar="KEY",
        parse=values.texts,
    )
    ngram: int = option(
        8,
        Effect.DOCUMENTS,
        Heading.CLEANING,
        "words match in runs of this many (default: 8)",
        metavar="N",
        parse=values.between(1, 100, int),
    )
    overlap: float = option(
        0.5,
        Effect.DOCUMENTS,
        Heading.CLEANING,
        "more than this share of a benchmark's text must match (default: 0.5)",
        metavar="SHARE",
        parse=values.between(0, 0.99, float),
    )
    min_length: int | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.RECORDS,
        "drop a document with fewer tokens, counting any BOS and EOD",
        metavar="N",
        parse=parse_count,
        step="lengths",
    )
    max_length: int | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.RECORDS,
        "drop a document with more tokens; none is cut",
        metavar="N",
        parse=parse_count,
        step="lengths",
    )
    dedup: bool = option(
        False, Effect.DOCUMENTS, Heading.CLEANING, "of records with the same text, keep the first"
    )
    near_dedup: float | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.CLEANING,
        "also drop a record that is this similar to one that is kept, such as 0.8",
        metavar="SIMILARITY",
        parse=values.between(0.3, 1, float),
    )
    dedup_by: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.CLEANING,
        "compare this expression's value in place of the text, such as url",
        metavar="EXPR",
        parse=values.expression,
        step="dedup_by",
    )
    dedup_against: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.CLEANING,
        "also drop what this dataset holds; may be repeated",
        metavar="PREFIX",
        parse=values.paths,
        adds_to_a_job_file=True,
    )
    count: int | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.RECORDS,
        "take the first N records, after any shuffle",
        metavar="N",
        parse=values.count,
    )
    max_tokens: int | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.RECORDS,
        "stop at this many tokens, such as 500M or 10B",
        metavar="N",
        parse=parse_count,
    )
    max_record_size: int = option(
        MAX_RECORD,
        Effect.CHUNKS,
        Heading.RECORDS,
        "a larger record is bad (default: 256M)",
        metavar="SIZE",
        parse=values.size(),
    )

    group_by: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.GROUPS,
        "join the documents that are left and have one value of this expression",
        metavar="EXPR",
        parse=values.expression,
        step="group_by",
    )
    group_header: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.GROUPS,
        "start each with this, such as '<repo_name>{_group}'",
        metavar="TEMPLATE",
        parse=values.filled,
        as_typed=values.unescaped,
    )
    group_tokens: int = option(
        4_000_000,
        Effect.DOCUMENTS,
        Heading.GROUPS,
        "start a new document before a member that would pass this length (default: 4M)",
        metavar="N",
        parse=values.count,
    )

    bos: bool = option(
        False, Effect.TOKENS, Heading.TOKENS, "put a beginning-of-text token before each document"
    )
    no_eod: bool = option(
        False, Effect.TOKENS, Heading.TOKENS, "put no end-of-document token after each document"
    )
    eod_token: str | None = option(
        None,
        Effect.TOKENS,
        Heading.TOKENS,
        "that token (default: the tokenizer's EOS; none for --chat)",
        metavar="TEXT",
    )
    special_tokens: str | None = option(
        None,
        Effect.TOKENS,
        Heading.TOKENS,
        "whether </s> and the like in a text stay plain text (default) or become their ids",
        choices=("text", "parse"),
    )
    tiktoken_preset: str | None = option(
        None,
        Effect.TOKENS,
        Heading.TOKENS,
        "for an unknown rank file: llama3, llama4, qwen, or a tiktoken encoding's name",
        metavar="NAME",
    )
    engine: str = option(
        "auto",
        Effect.NOTHING,
        Heading.TOKENS,
        "reference: the tokenizer's own library",
        choices=("auto", "reference"),
    )
    dtype: str = option(
        "auto",
        Effect.TOKENS,
        Heading.TOKENS,
        "default: by the highest id",
        choices=("auto", "uint16", "int32"),
    )

    keep: tuple[str, ...] = option(
        (),
        Effect.DOCUMENTS,
        Heading.OUTPUT,
        "store this field, or NAME=EXPR, for each document; may be repeated",
        metavar="FIELD",
        parse=values.texts,
        step="keep",
    )
    rare_field: tuple[str, ...] = option(
        (),
        Effect.FILES,
        Heading.RECORDS,
        "do not stop if a sample of the records lacks this field; may be repeated",
        metavar="FIELD",
        parse=values.texts,
    )
    partition_by: str | None = option(
        None,
        Effect.DOCUMENTS,
        Heading.OUTPUT,
        "write a dataset for each value of this expression, at PREFIX/VALUE/data",
        metavar="EXPR",
        parse=values.filled,
        step="partition",
    )
    overwrite: bool = option(False, Effect.NOTHING, Heading.OUTPUT, "replace an existing output")
    append: bool = option(
        False, Effect.NOTHING, Heading.OUTPUT, "add the inputs that the dataset does not have yet"
    )
    assume: str | None = option(
        None,
        Effect.NOTHING,
        Heading.OUTPUT,
        "your word on an input that cannot be told from one that the dataset holds",
        choices=("unchanged", "new"),
    )
    shard_input: int | None = option(
        None,
        Effect.JOB,
        Heading.OUTPUT,
        "write one pair for each SIZE of input, with no merge",
        metavar="SIZE",
        parse=values.size(1024),
    )
    shard_size: int | None = option(
        None,
        Effect.JOB,
        Heading.OUTPUT,
        "start a new pair after this many bytes",
        metavar="SIZE",
        parse=values.size(),
    )
    merge: str = option(
        "auto",
        Effect.NOTHING,
        Heading.OUTPUT,
        "serial has one writer (default: auto, which is serial on NFS)",
        choices=("auto", "parallel", "serial"),
    )

    seed: int = option(
        0,
        Effect.DOCUMENTS,
        Heading.EXCHANGE,
        "fixes the random choices (default: 0)",
        metavar="N",
        parse=values.integer,
        needs=("shuffle", "sample"),
        combined=True,
    )
    memory: int = option(
        MEMORY,
        Effect.NOTHING,
        Heading.EXCHANGE,
        "for the buffers of each rank (default: 1G)",
        metavar="SIZE",
        parse=values.size(LEAST_MEMORY),
        needs=("shuffle", "group_by", "dedup", "near_dedup", "dedup_against"),
    )
    scratch: str | None = option(
        None,
        Effect.NOTHING,
        Heading.EXCHANGE,
        "for temporaries; may be node-local",
        metavar="DIR",
        parse=values.path,
    )

    # `dist-prep megatron` sets these two.
    partitions: int = option(1, Effect.DOCUMENTS, parse=positive_number)  # for that script's order
    keep_empty: bool = option(False, Effect.CHUNKS)  # write a document that has no tokens
    # A job fills these in once it has read its inputs, its function and its chat template.
    members: str | None = option(None, Effect.DOCUMENTS)  # how archives' members were chosen
    where_files: str | None = option(None, Effect.DOCUMENTS)  # the hashes of what lines() read
    partition_files: str | None = option(None, Effect.DOCUMENTS)
    dedup_by_files: str | None = option(None, Effect.DOCUMENTS)
    group_by_files: str | None = option(None, Effect.DOCUMENTS)
    references_hash: str | None = option(None, Effect.DOCUMENTS)  # of what --decontaminate read
    against_hash: str | None = option(None, Effect.DOCUMENTS)  # of --dedup-against's datasets
    filter_hash: str | None = option(None, Effect.DOCUMENTS)  # of the rules
    score_hash: str | None = option(None, Effect.DOCUMENTS)  # of the models
    keep_files: str | None = option(None, Effect.DOCUMENTS)
    map_hash: str | None = option(None, Effect.DOCUMENTS, stored_as="map")
    map_depends_hash: str | None = option(None, Effect.DOCUMENTS)
    chat_hash: str | None = option(None, Effect.DOCUMENTS, stored_as="chat")
    chat_date: str | None = option(None, Effect.DOCUMENTS)  # what the template takes for today
    paths_hash: str | None = option(None, Effect.CHUNKS)  # of the values of `_path`
    # Where the inputs are datasets: their hash, and the options whose results are taken over.
    parents_hash: str | None = option(None, Effect.CHUNKS)
    of_held_out: bool = option(False, Effect.DOCUMENTS)  # all of them are held-out data
    inherited: tuple[str, ...] = option((), Effect.DOCUMENTS)
    copies_tokens: bool = option(False, Effect.DOCUMENTS, step="stored")

    def is_set(self, name: str) -> bool:
        return bool(getattr(self, name) != DEFAULTS[name])

    def is_own(self, name: str) -> bool:
        """Whether this job applies it, and does not just take over what it did to a parent."""
        return self.is_set(name) and name not in self.inherited

    @property
    def keys(self) -> tuple[str, ...]:
        """The fields that name the job's datasets."""
        if self.chosen and self.rejected:
            return self.chosen, self.rejected
        field = self.chat or self.completion
        return self.key if field is None else (field,)

    @property
    def counted_keys(self) -> tuple[str, ...]:
        """A summary counts a pair once."""
        return self.keys[:1] if self.chosen else self.keys

    @property
    def score_names(self) -> list[str]:
        return [each.partition("=")[0] for each in self.score]

    @property
    def hidden_kinds(self) -> tuple[str, ...]:
        """The kinds of text that must be in nothing that the job stores or shows."""
        return self.redact

    @property
    def masked(self) -> bool:
        return bool(self.chat or self.prompt or self.chosen)

    @property
    def reorders(self) -> bool:
        return self.shuffle or self.partitions > 1 or self.is_set("group_by")

    @property
    def steps(self) -> list[str]:
        """The modules of the steps that are in use, in their order."""
        steps = (each.step for name, each in DECLARED.items() if each.step and self.is_own(name))
        return list(dict.fromkeys(steps))

    def unrecorded(self, *effects: Effect) -> dict[str, Any]:
        """The values of the options that have one of these effects, by their names."""
        return {
            name: getattr(self, name) for name, each in DECLARED.items() if each.effect in effects
        }


DECLARED: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}
DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Options)}
