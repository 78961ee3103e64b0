"""The blend job: how much of each dataset a weighted mix takes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import other_tokenizer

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
    """Each source is NAME=PREFIX:WEIGHT. With no `tokens`, the mix is as large as all together."""
    datasets, weights = dict[str, Dataset](), list[float]()
    for source in sources:
        found = re.fullmatch(r"([^=/]+)=(.+):(\d*\.?\d+(?:e-?\d+)?)", source)
        if not found or not 0 < float(found[3]) < math.inf or found[1] in datasets:
            raise UsageError(
                "give each source as NAME=PREFIX:WEIGHT, with a name of its own and a weight above "
                f"0, as in web=out/web:0.7; number {len(weights) + 1} is not."
            )
        datasets[found[1]] = Dataset(found[2])
        weights.append(float(found[3]))
        if not datasets[found[1]].size.tokens:
            raise DistPrepError(f"{datasets[found[1]].prefix}: holds no tokens. Leave it out.")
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


def megatron_paths(parts: Sequence[Part]) -> list[tuple[float, str]]:
    """Every shard, with its part of its source's weight."""
    for part in parts:
        if part.dataset.masked:
            raise DistPrepError(
                f"{part.dataset.prefix}: has a loss mask, which Megatron would ignore. Use "
                "--format loader."
            )
    return [
        (part.share * size.tokens / part.dataset.size.tokens, shard)
        for part in parts
        for shard, size in part.dataset.shards.items()
    ]
