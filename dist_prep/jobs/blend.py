"""The blend job: how much of each dataset a weighted mix takes."""

import logging
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import member_of, open_group, paths_in, single_partitions
from dist_prep.datasets.manifest import other_tokenizer
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.storage.paths import without_secrets

log = logging.getLogger(__name__)
_MOST_PATHS = 32_766
_ENOUGH_TO_SPLIT = 1000  # sequences in a shard, for a split of a thousandth or more
MANY_EPOCHS = 4  # past this, more repeats of a text add little


@dataclass(frozen=True)
class Part:
    name: str
    dataset: Dataset
    share: float
    tokens: int  # that the mix takes

    @property
    def epochs(self) -> float:
        return self.tokens / self.dataset.size.tokens


def plan_blend(sources: Sequence[str], tokens: int | None) -> list[Part]:
    """Each source is NAME=PATH,...:WEIGHT. With no `tokens`, the mix is as large as all together.

    A source's datasets share its weight by their sizes.
    """
    paths, given_weights = dict[str, list[str]](), dict[str, float]()
    for source in sources:
        found = re.fullmatch(r"([^=/]+)=(.+):(\d*\.?\d+(?:e-?\d+)?)", source)
        if not found or not 0 < float(found[3]) < math.inf or found[1] in paths:
            raise UsageError(
                "give each source as NAME=PREFIX:WEIGHT, with a name of its own and a weight above "
                f"0, as in web=out/web:0.7; number {len(paths) + 1} is not."
            )
        paths[found[1]], given_weights[found[1]] = paths_in(found[2]), float(found[3])
    datasets, weights = dict[str, Dataset](), list[float]()
    named_apart = single_partitions(chain.from_iterable(paths.values()))
    for name, some in paths.items():
        more = {}
        for path, group in zip(some, map(open_group, some), strict=True):
            part = f"{name}/{os.path.basename(group.path)}" if len(some) > 1 else name
            for each in group.without(named_apart).of_one_key():
                label = part if group.is_one else f"{part}/{each.folder}"
                more[f"{name}/{each.prefix}" if label in more else label] = each.dataset
            if some.count(path) > 1:
                raise UsageError(
                    f"{without_secrets(path)}: is named twice in {name}. Name it once."
                )
        if not (size := sum(each.size.tokens for each in more.values())):
            raise DistPrepError(f"{without_secrets(some[0])}: holds no tokens. Leave it out.")
        datasets |= more
        weights += [given_weights[name] * (each.size.tokens / size) for each in more.values()]
    made_with = {name: each.manifest.tokenizer for name, each in datasets.items() if each.manifest}
    if differing := other_tokenizer(made_with):
        raise DistPrepError(
            f"{' and '.join(differing)} have different tokenizers. Encode them alike."
        )
    total = tokens or sum(each.size.tokens for each in datasets.values())
    shares = (weight / sum(weights) for weight in weights)
    return [
        Part(*each, share, round(total * share))
        for each, share in zip(datasets.items(), shares, strict=True)
    ]


Weighted = list[tuple[float, str]]  # each shard's part of its source's weight, and its prefix


def _weighted(datasets: Sequence[tuple[float, Dataset]]) -> Weighted:
    paths = [
        (share * size.tokens / dataset.size.tokens, shard)
        for share, dataset in datasets
        for shard, size in dataset.shards.items()
    ]
    if len(paths) > _MOST_PATHS:
        raise DistPrepError(
            f"the sources have {len(paths):,} shards, and Megatron takes at most {_MOST_PATHS:,}. "
            "Join them into larger ones with `dist-prep merge`."
        )
    if odd := next((path for _, path in paths if not path.isprintable()), None):
        raise DistPrepError(f"{odd}: has a control character, which a flag cannot show. Rename it.")
    return paths


def megatron_flags(parts: Sequence[Part]) -> dict[str, Weighted]:
    """Megatron's flags for the mix, with their values.

    With --data-path, Megatron's --split cuts a validation set from every shard, and never returns
    if a shard's comes out empty. The flags for single splits rule --split out.
    """
    for part in parts:
        if part.dataset.masked:
            raise DistPrepError(
                f"{part.dataset.prefix}: has a loss mask, which Megatron would ignore. Use "
                "--format loader."
            )
    train = _weighted([(part.share, part.dataset) for part in parts])
    holdouts = [(part.share, member_of(part.dataset).holdout()) for part in parts]
    if valid := _weighted([(share, each.dataset) for share, each in holdouts if each]):
        return {"--train-data-path": train, "--valid-data-path": valid}
    smallest = min(size.sequences for part in parts for size in part.dataset.shards.values())
    if smallest >= _ENOUGH_TO_SPLIT:
        return {"--data-path": train}
    log.info(
        "a shard has only %d document(s), too few for Megatron's --split, so leave that flag out. "
        "For a validation set, encode with --holdout",
        smallest,
    )
    return {"--train-data-path": train}
