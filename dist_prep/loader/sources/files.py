"""From a path to the source that its files make. They are told apart by their first bytes."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Container
from functools import cache

from dist_prep.arrays import DType
from dist_prep.cluster.comm import OneProcess
from dist_prep.errors import InputError
from dist_prep.formats import arrow_shard, flat_reader, lit, megatron
from dist_prep.formats.dataset import Dataset, as_prefix
from dist_prep.formats.manifest import SHARD_SUFFIX, TAGGED_SUFFIX, other_tokenizer, read_manifest
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.find import Finder, is_text_data
from dist_prep.inputs.survey import refuse_faults, survey
from dist_prep.loader.sources.arrow import ArrowShard
from dist_prep.loader.sources.base import Joined, Source
from dist_prep.loader.sources.flat import FlatFile
from dist_prep.loader.sources.held_out import choose, held_out
from dist_prep.loader.sources.lit import LitChunk
from dist_prep.loader.sources.megatron import DatasetSource
from dist_prep.loader.sources.pickles import Pickles
from dist_prep.storage import store
from dist_prep.storage.paths import absolute, is_url

log = logging.getLogger(__name__)
_PAIR, _FLAT, _LIT, _ARROW = "Megatron", "flat token", "LITPKDS", "Arrow token"
# Enough of the start of a text format that tokens do not spell it by chance.
_TEXT = re.compile(
    rb'(\xef\xbb\xbf)?\{\s*"[ -~]{4}'
    rb"|\x1f\x8b\x08[\0\x08]|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|PAR1|ARROW1"
)
_UNLISTED = re.compile(TAGGED_SUFFIX + r"\.idx$")  # such a shard counts once a manifest has it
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
    if path.endswith((".src", ".mask", ".hash")):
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
    if other_tokenizer({name: part._tokenizer for name, part in parts.items()}):
        raise InputError(f"{path}: holds datasets of different tokenizers. Name just one kind.")
    return list(parts.values())


def _without_strays(kinds: dict[str, str], named: Container[str]) -> dict[str, str]:
    """Beside other data, a .npy or a lone .bin is more likely a trainer's cache than tokens."""
    strays = {name for name, kind in kinds.items() if kind == _FLAT and name not in named}
    if not strays or set(kinds.values()) == {_FLAT}:
        return kinds
    log.warning("left out %d file(s) of another kind, such as %s", len(strays), min(strays))
    return {name: kind for name, kind in kinds.items() if name not in strays}


def open_files(
    path: str, data_root: str | None, split: str, dtype: DType | None
) -> Source | Pickles | Catalog:
    named, owner = set[str](), _owners()

    def resolve(name: str) -> str | None:
        index = _dataset_index(name)
        named.add(absolute(index or name))
        return index

    try:
        with store.listed_once():
            found = dict(Finder(data_root, _is_data, resolve).find([path]))
    except InputError as error:  # the loader has none of the flags that choose files
        advice = r"(Pass --split|Leave one out|Choose, as in|To read a file with).*"
        raise InputError(
            re.sub(advice, "Name the files, by a glob or a meta file.", str(error))
        ) from None
    kinds = {name: _PAIR if _dataset_index(name) == name else _kind(name) for name in found}
    kinds = _without_strays(kinds, named)
    for name in [name for name in kinds if _UNLISTED.search(name) and name not in named]:
        if not owner(name.removesuffix(".idx")):
            log.warning("left out %s, which is of a job that has not finished", name)
            del kinds[name]
    if split != "all" and list(kinds.values()) == [_PAIR]:  # its shards are the files to deal
        kinds = {shard + ".idx": _PAIR for shard in Dataset(next(iter(kinds))).shards}
    datasets = {name: name for name, kind in kinds.items() if kind == _FLAT}
    for name in (name for name, kind in kinds.items() if kind == _PAIR):
        whole = owner(prefix := as_prefix(name))
        datasets[name] = whole.prefix if whole else prefix
    names = choose(path, list(kinds), held_out(datasets), named, split)
    examples = {kinds[name]: name for name in names}
    if len(examples) != 1:
        listed = " and ".join(f"{kind} files ({name})" for kind, name in examples.items())
        raise InputError(f"{path}: holds {listed or 'no data'}. A source is files of one kind.")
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
