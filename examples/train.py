"""Train a tiny model, stop, and go on with another number of ranks. The losses do not change.

torchrun --standalone --nproc-per-node 2 examples/train.py out/web out/run 10
torchrun --standalone --nproc-per-node 3 examples/train.py out/web out/run 20

For a mix, give several datasets and their weights: out/web,out/code out/run 10 --weights 3,1
"""

import argparse
import gc
import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from dist_prep.loader import Loader

GLOBAL_BATCH, VOCAB, WIDTH = 12, 32000, 16


def train(sources, weights, folder, last_step):
    if GLOBAL_BATCH % dist.get_world_size():
        sys.exit(f"Use a number of ranks that divides {GLOBAL_BATCH}.")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(VOCAB, WIDTH), torch.nn.Linear(WIDTH, VOCAB))
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=3.0)
    rows = GLOBAL_BATCH // dist.get_world_size()
    loader = Loader(sources, weights=weights, seq_len=32, batch_size=rows)

    state = {"model": model, "data": loader, "step": 0}
    if saves := sorted(folder.glob("step-*/.metadata")):  # written last, so the save is whole
        dcp.load(state, checkpoint_id=saves[-1].parent)

    for batch in itertools.islice(loader, max(last_step - state["step"], 0)):
        logits = model(batch["input_ids"])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state["step"] += 1
        dist.all_reduce(mean := loss.detach() / dist.get_world_size())
        if dist.get_rank() == 0:
            print(f"step {state['step']} loss {mean:.6f}", flush=True)

    dcp.save(state, checkpoint_id=folder / f"step-{state['step']:08d}")
    dist.barrier()


parser = argparse.ArgumentParser()
parser.add_argument("sources")
parser.add_argument("folder", type=Path)
parser.add_argument("last_step", type=int)
parser.add_argument("--weights")
dist.init_process_group("gloo")
train(**vars(parser.parse_args()))
# The model holds the process group. If it outlived this line, so would gloo's threads, and one that
# frees a tensor while Python shuts down aborts the process.
gc.collect()
dist.destroy_process_group()
