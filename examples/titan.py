"""A Loader as torchtitan 0.4's data loader.

In a job's configuration, set `dataloader=PreparedData.Config(sources={"web": "out/web"})`.
torchtitan then keeps the position in its own checkpoints. Run alone, this prints one batch:

    python examples/titan.py out/web
"""

import sys
from dataclasses import dataclass

import torch
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import TokenizedTrainingMicrobatch

from dist_prep.loader import Loader


class PreparedData(BaseDataLoader):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        sources: dict[str, str]
        weights: dict[str, float] | None = None
        seed: int = 0

    def __init__(self, config, *, dp_world_size, dp_rank, max_context_length, num_tokens_per_microbatch, **_):
        if config.max_num_documents or config.num_mtp_layers:
            raise ValueError("this example has no max_num_documents and no multi-token prediction")
        self.loader = Loader(
            config.sources,
            weights=config.weights,
            seed=config.seed,
            seq_len=max_context_length,
            batch_size=num_tokens_per_microbatch // max_context_length,
            rank=dp_rank,  # not the global rank: tensor and pipeline ranks read the same rows
            world_size=dp_world_size,
            mask_boundaries=True,
        )

    def __iter__(self):
        for batch in self.loader:
            inputs, labels = batch["input_ids"].flatten(), batch["labels"].flatten()
            yield TokenizedTrainingMicrobatch(
                input=inputs,
                labels=labels,
                positions=batch["position_ids"].flatten(),
                padding_mask=torch.zeros_like(inputs, dtype=torch.bool),  # "concat" never pads
                loss_token_counts=(labels != -100).sum(),
                routing_token_counts=torch.tensor([len(inputs)]),
            )

    def state_dict(self):
        return self.loader.state_dict()

    def load_state_dict(self, state_dict):
        self.loader.load_state_dict(state_dict)


if __name__ == "__main__":
    shape = {"max_context_length": 16, "num_tokens_per_microbatch": 32}
    config = PreparedData.Config(sources={"data": sys.argv[1]})
    first, second = (config.build(dp_world_size=1, dp_rank=0, **shape) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    batch = next(iter(second))
    print(batch.as_input_dict())
    print("resumed:", torch.equal(batch.input, next(iter(first)).input))
