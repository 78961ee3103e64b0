"""From a path to the source that its files make. They are told apart by their first bytes."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cache

from dist_prep.arrays import DType
from dist_prep.cluster.comm import OneProcess
from dist_prep.datasets.dataset import Dataset, as_prefix
from dist_prep.datasets.group.opening import Group, member_at, several_at
from dist_prep.datasets.manifest import SHARD_SUFFIX, TAGGED_SUFFIX, other_tokenizer, read_manifest
from dist_prep.datasets.shard_files import SHARD_FILES, Sidecar
from dist_prep.errors import InputError, UnclearFiles
from dist_prep.formats import arrow_shard, flat_reader, lit, megatron
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.files.classify import is_text_data
from dist_prep.inputs.files.conflicts import outweighed
from dist_prep.inputs.files.names import ALL_FILES, Choice
from dist_prep.inputs.files.split_names import split_of
from dist_prep.inputs.files.token_splits import TokenSplits, among_others
from dist_prep.inputs.files.walk import Finder
from dist_prep.inputs.survey import refuse_faults, survey
from dist_prep.loader.sources.arrow import ArrowShard
from dist_prep.loader.sources.base import Joined, Source
from dist_prep.loader.sources.flat import FlatFile
from dist_prep.loader.sources.lit import LitChunk
from dist_prep.loader.sources.megatron import DatasetSource, GroupSource
from dist_prep.loader.sources.pairs import Pairs
from dist_prep.loader.sources.pickles import Pickles
from dist_prep.loader.sources.splits import Label, of_split
from dist_prep.loader.sources.unfinished import refuse_unfinished, unfinished
from dist_prep.storage import store
from dist_prep.storage.paths import absolute, is_url, without_secrets
from dist_prep.storage.status import Status

log = logging.getLogger(__name__)
_PAIR, _FLAT, _LIT, _ARROW = "Megatron", "flat token", "LITPKDS", "Arrow token"
# Enough of the start of a text format that tokens do not spell it by chance.
_TEXT = re.compile(
    rb'(\xef\xbb\xbf)?\{\s*"[ -~]{4}'
    rb"|\x1f\x8b\x08[\0\x08]|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|PAR1|ARROW1"
)
_UNLISTED = re.compile(TAGGED_SUFFIX + r"\.idx$")  # such a shard counts once a manifest has it
_TRAINERS_CACHE = re.compile(r"/(index-)?cache/|_indexmap_|_(idx|index)\.npy$")
Owner = Callable[[str], Dataset | None]  # from a pair's prefix to the set that it is a shard of


def _kind(path: str) -> str:
    head = store.read(path, 16)
    if megatron.is_index(head):
        return _PAIR
    if head.startswith(lit.MAGIC):
        return _LIT
    if head.startswith(arrow_shard.MAGIC) and arrow_shard.Shard(path).holds_tokens:
        return _ARROW
    if flat_reader.is_flat(path, head) and not _TEXT.match(head):
        return _FLAT
    return "pickle" if path.endswith((".pkl", ".pickle")) else "text"


def _is_data(path: str) -> bool | None:
    if path.endswith(".csv") and "counts" in os.path.basename(path):
        return False  # IBM's count file
    if path.endswith(
        (".src", *(file.path("") for file in SHARD_FILES if isinstance(file, Sidecar)))
    ):
        return False
    if flat_reader.is_sidecar(path) or (path.endswith(".bin") and store.is_file(path[:-3] + "idx")):
        return False
    return _kind(path) != "text" or is_text_data(path)


def _dataset_index(path: str) -> str | None:
    """A file that stands for the dataset at `path`, if there is one."""
    prefix = as_prefix(path)
    if read_manifest(prefix):
        return prefix + ".json"
    is_pair = store.is_file(prefix + ".bin") and store.is_file(prefix + ".idx")
    return prefix + ".idx" if is_pair else None


def _owners() -> Owner:
    @cache  # a manifest lists every shard, so reading it for each would be quadratic
    def dataset(stem: str) -> Dataset | None:
        return Dataset(stem) if read_manifest(stem) else None

    def owner(prefix: str) -> Dataset | None:
        stems = {re.sub(SHARD_SUFFIX + "$", "", prefix), prefix.rpartition("-")[0]} - {prefix, ""}
        found = (dataset(stem) for stem in stems if re.fullmatch(SHARD_SUFFIX, prefix[len(stem) :]))
        return next((each for each in found if each and prefix in each.shards), None)

    return owner


def _datasets(path: str, prefixes: list[str], owner: Owner) -> list[Source]:
    """Shards stand for their dataset only if they are all there."""
    counts = Counter(whole.prefix for whole in map(owner, prefixes) if whole)
    if twice := counts.keys() & set(prefixes):
        raise InputError(f"{path}: names both {min(twice)} and a shard of it. Name each once.")
    parts: dict[str, Source] = {}
    for prefix in prefixes:
        whole = owner(prefix)
        if not whole or len(prefixes) == 1 or counts[whole.prefix] < len(whole.shards):
            parts[prefix] = DatasetSource(Dataset(prefix), whole)
        elif whole.prefix not in parts:
            parts[whole.prefix] = DatasetSource(whole)
    if other_tokenizer({name: part.source_traits.tokenizer for name, part in parts.items()}):
        raise InputError(f"{path}: holds datasets of different tokenizers. Name just one kind.")
    return list(parts.values())


def _without_strays(path: str, kinds: dict[str, str], named: Container[str]) -> dict[str, str]:
    """Beside other data, a .npy or a lone .bin is more likely a trainer's cache than tokens."""
    strays = {name for name, kind in kinds.items() if kind == _FLAT and name not in named}
    if not strays or set(kinds.values()) == {_FLAT}:
        return kinds
    kept = {name: kind for name, kind in kinds.items() if name not in strays}
    if doubtful := sorted(name for name in strays if not _TRAINERS_CACHE.search(name)):
        tokens = (name[:-3] + "bin" if name.endswith(".idx") else name for name in kept)
        lost, taken = (sum(store.stat(name).size for name in some) for some in (doubtful, tokens))
        if lost > taken:
            raise outweighed(path, doubtful[0], lost, taken)
    log.warning("left out %d file(s) of another kind, such as %s", len(strays), min(strays))
    return kept


def _without_uncommitted(
    kinds: dict[str, str], named: Container[str], owner: Owner
) -> dict[str, str]:
    """Shards that no manifest lists are those of a job that is running, or was killed."""
    kept = dict(kinds)
    for name in kinds:
        if _UNLISTED.search(name) and name not in named and not owner(name.removesuffix(".idx")):
            if not read_manifest(output := _UNLISTED.sub("", name)):
                raise unfinished(output)
            log.info("left out %s, which %s does not hold yet, or any more", name, output)
            del kept[name]
    return kept


def _labeller(kind_of: Callable[[str], str], owner: Owner) -> Label:
    splits = TokenSplits()

    def label(path: str, below: str) -> str:
        kind = kind_of(path := absolute(path))
        if kind == _PAIR:
            prefix = _UNLISTED.sub("", path) if _UNLISTED.search(path) else as_prefix(path)
            whole = owner(prefix)
            return splits.of_dataset(whole.prefix if whole else prefix, below)
        if kind == "text" and not splits.has_accessory_list(os.path.dirname(path)):
            return below
        return splits.of_file(path, below)

    return label


def _kind_of(path: str) -> str:
    return _PAIR if _dataset_index(path) == path else _kind(path)


def refuse_mixed_paths(sources: Sequence[object]) -> None:
    """A list of paths, as a glob gives it, must not mix training data with held-out data."""
    paths = [
        absolute(without_secrets(each)) for each in sources if isinstance(each, str | os.PathLike)
    ]
    if len(paths) < 2:
        return
    labels = TokenSplits().of_datasets(list(map(as_prefix, paths)))
    if held_out := among_others(paths, labels):
        raise InputError(
            f"{held_out}: is held-out data, and other sources are of another split. Leave it out, "
            'or pass split="all" to mix them.'
        )


def _find(
    path: str, data_root: str | None, split: str | None, owner: Owner
) -> tuple[dict[str, str], dict[str, Status]]:
    """The kind and the status of each file to read."""
    named, kind_of = set[str](), cache(_kind_of)
    label = _labeller(kind_of, owner)

    def resolve(name: str) -> str | None:
        index = _dataset_index(name)
        named.add(absolute(index or name))
        return index

    if split and split_of(split) == "validation" and _dataset_index(path):
        path = holdout.prefix if (holdout := member_at(path).holdout()) else path
    is_named = bool(_dataset_index(path)) or store.is_file(path)  # and not a folder or a glob
    choice = Choice("all" if is_named else split) if split else ALL_FILES
    finder = Finder(data_root, _is_data, resolve, choice=choice, label=label)
    found = dict(finder.find([path]))
    if not _dataset_index(path):
        refuse_unfinished(path, [each for some in finder.left_out.values() for each in some])
    kinds = _without_strays(path, {name: kind_of(name) for name in found}, named)
    kinds = _without_uncommitted(kinds, named, owner)
    if is_named:
        kinds = {name: kinds[name] for name in of_split(path, list(kinds), label, split)}
    return kinds, found


def _only_kind(path: str, kinds: dict[str, str]) -> dict[str, str]:
    """With a file of that kind."""
    examples = {kind: name for name, kind in kinds.items()}
    if len(examples) != 1:
        listed = " and ".join(f"{kind} files ({name})" for kind, name in examples.items())
        raise InputError(f"{path}: holds {listed or 'no data'}. A source is files of one kind.")
    return examples


def _of_group(group: Group, split: str | None, named_apart: Container[str]) -> Source:
    """As for a single dataset, the holdout is left out unless it is asked for."""
    sides = list(filter(Choice(split or "train").takes_split, ("train", "valid")))
    if group.is_pairs and (pairs := [each for side in sides for each in group.pairs(side)]):
        chosen, rejected = zip(*pairs, strict=True)
        return Pairs(GroupSource(chosen), GroupSource(rejected))
    members = [] if group.is_pairs else group.of_one_key(None)
    taken = [each for each in group.without(named_apart).members if each.side in sides]
    if not members or not taken:
        raise InputError(f"{group.path}: has no partition of the split {split} left. Check split=.")
    return GroupSource(taken, [each for each in members if each.side in sides])


def open_files(
    path: str,
    data_root: str | None,
    split: str | None,
    dtype: DType | None,
    named_apart: Container[str] = (),
) -> Source | Pickles | Catalog:
    """`named_apart` are partitions that a folder is to leave out."""
    is_a_glob = glob.has_magic(path) and not store.find(path)
    if not is_a_glob and (group := several_at(path)):
        return _of_group(group, split, named_apart)
    owner = _owners()
    with store.listed_once():
        try:
            kinds, found = _find(path, data_root, split, owner)
        except InputError as error:
            # Files of several kinds may also look like several splits. The first is the cause.
            kinds = {}
            with suppress(InputError):
                kinds = _find(path, data_root, "all", owner)[0]
            if kinds:
                _only_kind(path, kinds)
            if isinstance(error, UnclearFiles):
                raise InputError(error.for_the_loader) from None
            raise
    names, examples = list(kinds), _only_kind(path, kinds)
    parts: list[Source]
    if _PAIR in examples:
        parts = _datasets(path, list(map(as_prefix, names)), owner)
    elif _FLAT in examples:
        parts = [FlatFile(name, dtype) for name in names]
    elif _LIT in examples or _ARROW in examples:
        parts = [(LitChunk if _LIT in examples else ArrowShard)(name) for name in names]
    elif any(map(is_url, names)):
        raise InputError(f"{path}: the loader reads only tokens from a URL. Encode it first.")
    else:
        catalog = Catalog([(name, found[name]) for name in names])
        survey(OneProcess(), catalog)
        if "pickle" in examples:
            return Pickles(catalog)
        refuse_faults(OneProcess(), catalog, len(catalog))
        return catalog
    return parts[0] if len(parts) == 1 else Joined(parts)
