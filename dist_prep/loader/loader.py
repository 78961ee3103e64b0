"""The loader as users see it: its arguments, and one rank's batches from its `Position`."""

import glob
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Self

from dist_prep.datasets.group.opening import member_at, single_partitions
from dist_prep.datasets.manifest import other_tokenizer
from dist_prep.errors import UsageError, check_choice, require, whole_number
from dist_prep.loader.batches import IGNORE, Collator
from dist_prep.loader.hosts import check_host, lightning_resumes, refused_resume
from dist_prep.loader.mix import Mix
from dist_prep.loader.packing import PACKINGS, Rows
from dist_prep.loader.position import Opened, Position, Request
from dist_prep.loader.row_readers import (
    Shape,
    TokenRows,
)
from dist_prep.loader.source_names import named_sources, named_weights
from dist_prep.loader.sources.files import refuse_mixed_paths
from dist_prep.loader.sources.recognize import open_source, paths_of
from dist_prep.loader.stream import Location, Sample
from dist_prep.loader.topology import has_process_group, topology
from dist_prep.loader.workers import in_workers
from dist_prep.storage.paths import StrPath, absolute, without_secrets

log = logging.getLogger(__name__)
LARGE_LANES = 3072  # any power of two up to 1,024 divides it, and three times one


def _opened(sources: Any, options: dict[str, Any]) -> dict[str, Opened]:
    """The sources by name. Refuses a mix of splits or of tokenizers."""
    named = named_sources(sources)
    if not isinstance(sources, Mapping) and options.get("split") is None:
        refuse_mixed_paths(list(named.values()))
    apart = (
        single_partitions(path for each in named.values() for path in paths_of(each))
        if len(named) > 1
        else ()
    )
    opened: dict[str, Opened] = {
        name: each if isinstance(each, Rows) else open_source(each, named_apart=apart, **options)
        for name, each in named.items()
    }
    if len({each.source_traits.pairs for each in opened.values()}) > 1:
        raise UsageError("some sources hold pairs and some do not. Give each kind its own Loader.")
    tokenizers = {name: each.source_traits.tokenizer for name, each in opened.items()}
    if differing := other_tokenizer(tokenizers):
        raise UsageError(
            f"the sources {' and '.join(map(repr, differing))} have different "
            "tokenizers. Encode them with the same tokenizer file."
        )
    return opened


def _refuse_a_lone_side(sources: Any) -> None:
    """The order follows from a source's name, and the two sides of a pair have different ones."""
    for name, source in named_sources(sources).items():
        for member in (member_at(path) for path in paths_of(source) if not glob.has_magic(path)):
            options = member.manifest and member.manifest.options
            if options and options.get("rejected") == member.key:
                raise UsageError(
                    f"{member.prefix}: would come in another order than its chosen side. Load both "
                    f"as Loader({member.output!r}); or for it alone, pass {{{name!r}: path}}."
                )


class Loader:
    """Batches of `input_ids`, `labels`, `position_ids` and `sample_ids`. Ranks never communicate.

        >>> loader = Loader({"web": "out/web", "code": "out/code"}, weights={"web": 4, "code": 1},
        ...                 seq_len=2048, batch_size=8)
        >>> next(iter(loader))["input_ids"].shape
        torch.Size([8, 2048])

    Sample n holds the same row on any world size, and goes to rank n mod world size. Iterating
    goes on from the current position. Other keywords go to `open_source` for each source.
    """

    def __init__(
        self,
        sources: Any,
        *,
        weights: Mapping[str, float] | Sequence[float] | str | None = None,
        seq_len: int = 2048,
        batch_size: int = 8,
        seed: int = 0,
        packing: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        epochs: int | None = None,
        shift_labels: bool = True,
        num_workers: int = 0,
        tensors: str = "torch",
        pad_id: int = 0,
        lanes: int | str = 96,
        mask_boundaries: bool = False,
        cu_seqlens: bool = False,
        restart: bool = False,
        schedule: Mapping[int, Mapping[str, float]] | None = None,
        split_at: int | None = None,
        **source_options: Any,
    ) -> None:
        check_choice("packing", packing or "concat", *PACKINGS)
        check_choice("tensors", tensors, "torch", "numpy")
        seed = whole_number("seed", seed, -(1 << 64))
        lanes = whole_number("lanes", LARGE_LANES if lanes == "large" else lanes, 1)
        if not isinstance(schedule, Mapping | None):
            raise UsageError("schedule must be a dict from sample numbers to weights.")
        schedule = {
            whole_number("a schedule's sample", n, 0): w for n, w in (schedule or {}).items()
        }
        if not hasattr(pad_id, "__index__"):  # many tokenizers' pad_token_id is None
            raise UsageError(f"pad_id is {pad_id!r}. Give any id: padding is not trained on.")
        if split_at is not None:
            split_at = whole_number("split_at", split_at, 0)
        if schedule and epochs is not None:
            raise UsageError("a schedule needs an endless run. Leave out epochs=.")
        if epochs is not None:
            epochs = whole_number("epochs", epochs, 1)
        seq_len = whole_number("seq_len", seq_len, 1)
        place = None if rank is world_size is None else topology(rank, world_size)
        # `collator`, `restart` and `position` are for the adapters. They are no promise to users.
        self.collator = Collator(
            size=whole_number("batch_size", batch_size, 1),
            length=seq_len,
            pad_id=pad_id,
            tensors=tensors,
            shift_labels=shift_labels,
            mask_boundaries=mask_boundaries,
            cu_seqlens=cu_seqlens,
        )
        self.restart = restart
        self._workers = whole_number("num_workers", num_workers, 0)
        self._read_ahead_by: str | None = None  # a trainer that has no adapter
        self._maps: list[Callable[[Any], Any]] = []
        self._join_torch()

        opened = _opened(sources, source_options)
        if shuffle and not isinstance(sources, Mapping):
            _refuse_a_lone_side(sources)
        pairs = next(iter(opened.values())).source_traits.pairs
        self.collator = replace(self.collator, pairs=pairs)
        later_weights = {
            start: Mix(named_weights(each, list(opened))).weights
            for start, each in sorted(schedule.items())
        }
        request = Request(
            sources=opened,
            shape=Shape(seed, seq_len, packing or "concat", bool(shuffle)),
            packing_is_given=packing is not None,
            weights=later_weights.pop(0, weights),
            schedule=later_weights,
            epochs=epochs,
            lanes=lanes,
            split_at=split_at,
        )
        self.position = Position(request, place)
        for name, reader in self.position.stream.readers.items():
            if packing and isinstance(reader, TokenRows) and (notice := reader.cut_notice()):
                log.warning("%s: %s", name, notice)
        if place or has_process_group():
            self.position.settle()

    @property
    def rank(self) -> int:
        return self.position.settle()[0]

    @property
    def world_size(self) -> int:
        return self.position.settle()[1]

    @property
    def rows_per_step(self) -> int:
        """Of all ranks together."""
        return self.collator.size * self.world_size

    def _join_torch(self) -> None:
        """Count as an IterableDataset, without needing torch to define the class."""
        if self.collator.tensors == "torch":
            require("torch", "torch", 'tensors="torch" (the other choice is "numpy")')
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._join_torch()

    def map(self, function: Callable[[Any], Any]) -> Self:
        """Pass each batch through `function`, in this process. Returns this loader."""
        self._maps.append(function)
        return self

    def __len__(self) -> int:
        """The steps of a whole finite pass: the same on every rank."""
        if self.position.stop is None:
            raise TypeError("an endless loader has no length. Pass epochs= for a finite pass.")
        return -(-self.position.stop // self.rows_per_step)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
            raise UsageError(
                "a Loader inside a DataLoader's workers would repeat rows and lose its state. "
                "Give the DataLoader num_workers=0 and batch_size=None, and the Loader num_workers."
            )
        self._read_ahead_by = check_host(self.world_size)
        if self._read_ahead_by and not self.position.was_set and lightning_resumes():
            return refused_resume(self._read_ahead_by)
        return self.batches()

    def batches(self) -> Iterator[Any]:
        """Iterate with no check for a trainer that lacks its adapter. The adapters call this."""
        position = self.position
        position.refuse_cut_conversations()
        if position.finished or (self.restart and not position.just_set):
            position.rewind()  # so that an evaluation pass can be run again
        return self._batches()

    def _collate(self, samples: list[Sample]) -> dict[str, Any]:
        samples = sorted(samples, key=lambda sample: sample.number)
        batch = self.collator(samples)
        if self.collator.pairs:
            return batch
        targets = batch["labels"] if self.collator.shift_labels else batch["labels"][:, 1:]
        if any(each.mask is not None for each in samples) and (targets == IGNORE).all():
            warnings.warn(
                "a batch has no token to train on, so its mean loss is NaN. Skip it; or pass "
                'packing="best-fit" and max_length=seq_len, so that no conversation is cut.',
                stacklevel=3,
            )
        if self.position.stream.chunked:
            batch["locations"] = [sample.location for sample in samples]
        return batch

    def _batches(self) -> Iterator[Any]:
        position = self.position
        while True:
            rank, world_size = position.settle()
            stream = position.stream
            steps = partial(
                stream.steps,
                position.sample,
                position.cursors,
                rank,
                world_size,
                self.collator.size,
            )
            workers = 0 if stream.remote else self._workers  # a remote stream reads in threads
            with closing(in_workers(steps, workers) if workers else steps(0, 1)) as ahead:
                for samples in ahead:
                    batch = self._collate(samples)
                    for function in self._maps:
                        batch = function(batch)
                    position.advance(self.rows_per_step, samples)
                    moves = position.moves
                    yield batch
                    if moves != position.moves:  # a state was loaded, or another iterator went on
                        break
                else:
                    position.finished = True
                    return

    def state_dict(self) -> dict[str, str]:
        """The position after the batches delivered so far."""
        return self.position.state_at(self.position.bookmark(), self._read_ahead_by)

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        new_seq_len: bool = False,
    ) -> None:
        """Resume from one rank's state, or a list of every rank's, saved on any world size.

        With `new_seq_len`, the state may be of a run with another seq_len.
        """
        self.position.load(state_dict, new_seq_len=new_seq_len)

    def seek(self, sample_id: int) -> None:
        """Go on from this sample, as when skipping data after a loss spike."""
        self.position.seek(sample_id)

    def locate(self, sample_id: int) -> Location:
        """The source, the epoch, and the spans of documents in a row."""
        return self.position.locate(sample_id)

    def samples_of(
        self, source: str, document: int, epoch: int = 0, *, path: StrPath | None = None
    ) -> list[int]:
        """The inverse of `locate`: the samples of this run that hold a document in one epoch.

        If the source is several datasets, `path` names the one in which `document` counts.
        """
        document, epoch = whole_number("document", document, 0), whole_number("epoch", epoch, 0)
        where = None if path is None else absolute(without_secrets(path))
        return self.position.samples_of(source, where, document, epoch)

    def progress(self) -> dict[str, dict[str, float]]:
        """By source, for all ranks: `rows`, `tokens`, `epochs`, `share`, `padded` and `cut`."""
        return self.position.progress()
