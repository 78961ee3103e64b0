"""A Loader as torchtitan 0.3's data loader.

In a job's configuration, set `dataloader=PreparedData.Config(sources={"web": "out/web"})`.
torchtitan then keeps the position in its own checkpoints. Run alone, this prints one batch:

    python examples/titan.py out/web
"""

import sys
from dataclasses import dataclass

import torch
from torchtitan.components.dataloader import BaseDataLoader

from dist_prep.loader import Loader


class PreparedData(BaseDataLoader):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        sources: dict[str, str]
        weights: dict[str, float] | None = None
        seed: int = 0

    def __init__(self, config, *, dp_world_size, dp_rank, seq_len, local_batch_size, **_):
        self.loader = Loader(
            config.sources,
            weights=config.weights,
            seed=config.seed,
            seq_len=seq_len,
            batch_size=local_batch_size,
            rank=dp_rank,  # not the global rank: tensor and pipeline ranks read the same rows
            world_size=dp_world_size,
            mask_boundaries=True,
        )

    def __iter__(self):
        for batch in self.loader:
            yield {"input": batch["input_ids"], "positions": batch["position_ids"]}, batch["labels"]

    def state_dict(self):
        return self.loader.state_dict()

    def load_state_dict(self, state_dict):
        self.loader.load_state_dict(state_dict)


if __name__ == "__main__":
    shape = {"seq_len": 16, "local_batch_size": 2}
    config = PreparedData.Config(sources={"data": sys.argv[1]})
    first, second = (config.build(dp_world_size=1, dp_rank=0, **shape) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    batch = next(iter(second))
    print(batch)
    print("resumed:", torch.equal(batch[1], next(iter(first))[1]))
