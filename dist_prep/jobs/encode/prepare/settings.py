"""What a job of `encode` is asked to do: its options, with their paths made absolute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from dist_prep.datasets.group import names
from dist_prep.datasets.job import TokenizerSource
from dist_prep.datasets.manifest import Sketches
from dist_prep.datasets.shard_files import HASHES, SKETCHES, ShardFile, files_for
from dist_prep.datasets.stored_options import Record, record_of
from dist_prep.encoders.encoder import Policy
from dist_prep.errors import UsageError
from dist_prep.inputs.parents import Parents
from dist_prep.jobs.encode.chunks.destinations import Target, in_partitions, targets_for
from dist_prep.jobs.paths import SHARD_BYTES, as_folder, as_root
from dist_prep.options import Options
from dist_prep.recipe.sketches import layout_of
from dist_prep.storage.store import store_of


def policy_for(options: Options) -> Policy:
    """A conversation ends with its own end of turn, so it gets an EOD only if one is named."""
    wants_eod = not options.chat or options.eod_token is not None
    return Policy(
        bos=options.bos,
        eod=wants_eod and not options.no_eod,
        eod_token=options.eod_token,
        special_tokens=options.special_tokens or "text",
        asks_if_framed=options.special_tokens is None,
        engine=options.engine,
        markup=bool(options.chat),
    )


@dataclass(frozen=True)
class EncodeSettings:
    inputs: tuple[str, ...]
    output: str  # names the work folder
    prefixes: Mapping[str, str]  # each key's training set
    tokenizer: TokenizerSource
    policy: Policy
    options: Options
    dataset: Any = None  # a `datasets.Dataset`, which then stands for standard input
    parents: Parents | None = None  # if the inputs are datasets
    # For a job that takes new files through the stages of a child: that child's main prefix.
    for_child: str | None = None
    partitions: Mapping[bytes, str] = field(default_factory=dict)  # folders by value, once known

    def checked(self) -> Self:
        """With absolute paths, and with shards if the output's store needs them."""
        options, shares_files = self.options, store_of(self.output).shares_files
        if options.shard_size and (options.shard_input or options.append or not shares_files):
            raise UsageError(
                "--shard-size does not go with --shard-input, --append or a bucket, since its cuts "
                "depend on every earlier document. Use --shard-input."
            )
        if "-" in self.inputs and not self.from_stdin:
            raise UsageError("standard input, -, must be the only input.")
        if len(set(self.datasets)) < len(self.datasets):
            raise UsageError("two keys would write the same dataset. Encode them separately.")
        return self.having(
            scratch=as_folder(options.scratch),
            index_dir=as_folder(options.index_dir),
            data_root=as_root(options.data_root),
            shard_input=options.shard_input or (None if shares_files else SHARD_BYTES),
        )

    def having(self, **options: Any) -> Self:
        return replace(self, options=replace(self.options, **options))

    @property
    def from_stdin(self) -> bool:
        return self.inputs == ("-",)

    @property
    def partitioned(self) -> bool:
        return self.options.is_set("partition_by")

    @property
    def direct(self) -> bool:
        """Whether a document's shard and fate are known as soon as it is encoded."""
        options = self.options
        needs_all_documents = (
            options.reorders
            or options.dedup
            or options.max_tokens
            or self.partitioned
            or self.parents
        )
        return bool(options.shard_input) and not needs_all_documents

    @property
    def exchanges(self) -> bool:
        """Whether documents travel between ranks on their way to the output."""
        return self.options.reorders or (bool(self.options.shard_input) and not self.direct)

    @property
    def _copied(self) -> Sequence[ShardFile]:
        return self.parents.fingerprints if self.parents else ()

    @property
    def has_sketches(self) -> bool:
        """Whether its documents have them, at least until they are grouped."""
        return bool(self.options.near_dedup) or SKETCHES in self._copied

    @property
    def files(self) -> list[ShardFile]:
        options = self.options
        if options.is_set("group_by"):  # a member's hash says nothing of its group
            return files_for(fields=True)
        return files_for(
            mask=options.masked or (self.parents and self.parents.first.masked),
            hash=options.dedup or HASHES in self._copied,
            sketch=self.has_sketches,
            fields=options.is_set("keep"),
        )

    @property
    def compared_by(self) -> str | None:
        if self._copied and self.parents and self.parents.first.manifest:
            return self.parents.first.manifest.compared_by
        return self.record_of(self.targets[0]).get("dedup_by")

    @property
    def sketches(self) -> Sketches | None:
        if SKETCHES not in self.files:
            return None
        if SKETCHES in self._copied and self.parents and self.parents.first.manifest:
            return self.parents.first.manifest.sketches
        layout = layout_of(self.options).name
        return Sketches(SKETCHES.version, layout) if self.options.near_dedup else None

    @cached_property
    def targets(self) -> list[Target]:
        targets = targets_for(self.prefixes, holdout=bool(self.options.holdout))
        return in_partitions(targets, self.partitions) if self.partitions else targets

    def targets_of(self, key: int) -> list[Target]:
        """The training set comes first."""
        return [target for target in self.targets if target.key == key]

    @property
    def datasets(self) -> list[str]:
        return [target.prefix for target in self.targets]

    @property
    def main(self) -> str:
        """The prefix of the manifest, or of the partitions' record, that speaks for the job."""
        return names.shared(self.output) if self.partitioned else self.targets[0].prefix

    @property
    def holder(self) -> str:
        """The main prefix of the output whose inputs do not count as new."""
        return self.for_child or self.main

    @property
    def recorded_at(self) -> list[str]:
        """The prefixes of the records that list all that the job writes. The main one is first."""
        return [self.main] if self.partitioned else self.datasets

    @property
    def is_named_by_output(self) -> bool:
        """`dist-prep megatron` takes its output only as the start of its datasets' names."""
        return self.prefixes == names.of_keys(self.output, self.options)

    @property
    def name(self) -> str:
        """What opens this job's datasets, so that no older ones may answer to it."""
        return self.output if self.is_named_by_output else self.main

    def record_of(self, target: Target) -> Record:
        return record_of(self.options, self.options.keys[target.key], target.side)
