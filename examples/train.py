"""Train a tiny model, stop, and go on with another number of ranks. The losses do not change.

torchrun --standalone --nproc-per-node 2 examples/train.py out/demo/stdlib out/run 10
torchrun --standalone --nproc-per-node 3 examples/train.py out/demo/stdlib out/run 20
"""

import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from dist_prep.loader import Loader

GLOBAL_BATCH, VOCAB, WIDTH = 12, 32000, 16
dataset, folder, last_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])

dist.init_process_group("gloo")
if GLOBAL_BATCH % dist.get_world_size():
    sys.exit(f"Use a number of ranks that divides {GLOBAL_BATCH}.")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(VOCAB, WIDTH), torch.nn.Linear(WIDTH, VOCAB))
model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=3.0)
loader = Loader(dataset, seq_len=32, batch_size=GLOBAL_BATCH // dist.get_world_size())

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
dist.destroy_process_group()
