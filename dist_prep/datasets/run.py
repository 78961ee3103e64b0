"""`PREFIX.run.json`, the run record: the job, and where and how it ran. The file is optional."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

from dist_prep.datasets.funnel import Funnel
from dist_prep.datasets.job import Ancestor, Job, TokenizerSource
from dist_prep.datasets.job_file import keywords_of
from dist_prep.datasets.manifest import RUN, Manifest, TokenizerFacts
from dist_prep.datasets.stored_options import Record, options_from
from dist_prep.errors import FormatError
from dist_prep.options.kinds import Effect, flag_of
from dist_prep.options.parsing import parse_options
from dist_prep.options.revisions import FIRST
from dist_prep.storage import store
from dist_prep.storage.paths import real
from dist_prep.storage.stored_json import dump, load, stated

FORMAT, VERSION = "dist_prep.run", 1


@dataclass(frozen=True)
class RunRecord:
    dist_prep: str | None = None  # the version; None stands for a record that is missing
    ranks: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    datasets: tuple[str, ...] = ()  # the names of all that the run wrote
    merge: str | None = None
    folder: str | None = None  # the dataset's, at the time
    job: str | None = None  # a hash, which is the same for all the datasets of one job
    encode: Job | None = None
    parents: tuple[Ancestor, ...] = ()  # if its inputs were datasets
    # What it takes to read the tokens as text again. A merge and a builder record these too.
    tokenizer: str | None = None
    preset: str | None = None
    merges: str | None = None
    lowercase: bool | None = None
    chat: dict[str, Any] | None = None  # the templates, and the tokens that they may print
    engine: str | None = None
    library: str | None = None
    # Of the inputs; see `input_records`.
    roots: tuple[tuple[str | None, int], ...] = ()
    mtimes_ns: tuple[int | None, ...] = ()
    checksums: tuple[str | None, ...] = ()
    openings: tuple[str | None, ...] = ()
    named_folders: tuple[str, ...] = ()  # a record's `_path` starts below one of them
    hive_texts: tuple[str, ...] = ()  # the columns of Hive's folders whose digits are text
    left_out: dict[str, list[str]] = field(default_factory=dict)  # files, by the reason
    findings: dict[str, Any] = field(default_factory=dict)  # as in the summary
    funnel: Funnel = field(default_factory=dict)  # only the job's main record has the examples
    against: dict[str, str] = field(default_factory=dict)  # the prefixes of --dedup-against
    map_files: dict[str, str] = field(default_factory=dict)
    map_sample: tuple[tuple[str, list[int], str], ...] = ()
    # Earlier releases stored parts of the job here.
    config: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    folder_now: str | None = None  # it is not stored

    def to_bytes(self) -> bytes:
        return dump(
            {"format": FORMAT, "version": VERSION, **stated(replace(self, folder_now=None))}
        )

    def moved(self, path: str, witness: str = "") -> str:
        """Where a recorded file is, now that the project's folder may have been moved or copied.

        It is the file that lies from the dataset as it did then, if there is one; so a copy of a
        project reads its own inputs. A `witness` is what must follow the path to name a file.
        """
        then, now = self.folder or "", self.folder_now or ""
        if now == then or not all(map(os.path.isabs, (path, then, now))):
            return path
        beside = os.path.normpath(os.path.join(now, os.path.relpath(path, then)))
        return beside if os.path.exists(beside + witness) else path

    def moved_input(self, path: str) -> str:
        """The same for what a user may name: a glob follows its folder, a prefix its manifest."""
        folder = os.path.dirname(fixed := re.split(r"[*?\[]", path)[0])
        if (found := self.moved(path)) != path:
            return found
        return (
            self.moved(path, ".json") if fixed == path else self.moved(folder) + path[len(folder) :]
        )

    def with_tokenizer(self, source: TokenizerSource) -> Self:
        options = {name: getattr(source, name) for name in ("preset", "merges", "lowercase")}
        return replace(self, tokenizer=source.name or None, **options)

    @property
    def tokenizer_source(self) -> TokenizerSource:
        """Its name is empty if that is not known."""
        merges = self.merges and self.moved(self.merges)
        return TokenizerSource(
            self.moved(self.tokenizer or ""), self.preset, merges, self.lowercase
        )


def folder_of(prefix: str) -> str:
    return real(os.path.dirname(prefix) or ".")


def read_run(prefix: str) -> RunRecord:
    """It is empty if the file is missing or damaged."""
    try:
        run = load(prefix + RUN, store.read(prefix + RUN), RunRecord, FORMAT, VERSION)
    except (FileNotFoundError, NotADirectoryError, FormatError):
        return RunRecord()
    return replace(run, folder_now=folder_of(prefix))


def recorded_options(manifest: Manifest, run: RunRecord) -> Record | None:
    """A manifest's `options`, with the revision of chats even if its release stored none.

    Release 2e5837b had wrong masks, and counts as revision 0. It is known by this: the next release
    recorded a checksum for each input, unless the job stopped early.
    """
    options = manifest.options
    if not options or not options.get("chat") or "revisions" in options:
        return options
    stopped_early = options["count"] or options.get("max_tokens")
    is_first_revision = run.checksums and (stopped_early or all(run.checksums))
    return options | {"revisions": {"chats": FIRST if is_first_revision else 0}}


def _pieced_together(
    record: Record, manifest: Manifest, facts: TokenizerFacts, run: RunRecord
) -> Job:
    """For a merge, a dataset that has lost its run record, or one of an earlier release."""
    options = options_from(record)
    values: dict[str, Any] = {}
    if run.config:
        flags = {name: value for name, value in run.config.items() if name not in ("inputs", "map")}
        values = keywords_of(parsed := parse_options(**flags)) | {"chat_arg": parsed.chat_arg}
    elif not run.settings:
        is_sharded = bool(manifest.shards[0].suffix)
        values["shard_size"] = manifest.shards[0].tokens * 2 if is_sharded else None
        values["on_error"] = "skip" if manifest.counts.skipped.keys() - {"empty"} else "fail"
    if not run.config:
        values |= {"bos": facts.bos is not None, "no_eod": facts.eod is None and not options.chat}
        values |= {"special_tokens": facts.special_tokens, "dtype": manifest.dtype}
    for name in options.unrecorded(Effect.CHUNKS, Effect.JOB):
        if flag_of(name) in run.settings:
            values[name] = run.settings[flag_of(name)]
    if not options.masked and (keys := run.settings.get("the list of keys")):
        values |= {"key": tuple(keys), "align_keys": bool(record.get("aligned_with"))}
    options = replace(
        options, map=run.config.get("map", "") if options.map_hash else None, **values
    )
    inputs, revisions = tuple(run.config.get("inputs", ())), record.get("revisions", {})
    return Job(inputs, options, run.tokenizer_source, facts, manifest.dtype, revisions)


def job_of(manifest: Manifest, run: RunRecord) -> Job | None:
    """With its paths as they are today. None unless `encode` made all of the dataset alike."""
    if not (record := recorded_options(manifest, run)) or not manifest.tokenizer:
        return None
    job = run.encode or _pieced_together(record, manifest, manifest.tokenizer, run)
    return replace(job.with_paths(run.moved_input), tokenizer=run.tokenizer_source)
