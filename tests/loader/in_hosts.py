"""Checks that need the trainers, which run on their own versions of our dependencies."""

import contextlib
import json
import sys
import warnings
from functools import partial

import lightning
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from dist_prep import DistPrepError, TokenDataset
from dist_prep.loader import Loader
from dist_prep.loader.accelerate import prepare
from dist_prep.loader.lightning import LoaderModule
from dist_prep.loader.trainer import LoaderTrainer
from examples import trainers
from tests.helpers import MISTRAL

HOSTS = ("trainer", "accelerate", "lightning")


def example(host, folder, steps, **options):
    flags = ["--steps", str(steps), "--vocab-size", "100", "--loader", json.dumps(options)]
    trainers.main([host, f"{folder}/a", f"{folder}/{host}", *flags])


def mix(folder, a, b):
    return {"sources": [f"{folder}/a", f"{folder}/b"], "weights": [a, b]}


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=100, num_hidden_layers=2, initializer_range=0.3, **sizes)
    )


def settings(folder, **options):
    return TrainingArguments(folder, use_cpu=True, save_strategy="no", disable_tqdm=True, **options)


def second_half(folder):
    for host in HOSTS:
        with pytest.raises(DistPrepError, match="seed"):
            example(host, folder, 4, seed=1, **mix(folder, 1, 0))
        sources = set()

        class Watched(Loader):
            def _collate(self, samples, sources=sources):
                if not self.restart:
                    sources |= {self.locate(each.number).source for each in samples}
                return super()._collate(samples)

        trainers.Loader = Watched
        example(host, folder, 4, **mix(folder, 0, 1))
        assert sources == {"b"}, (host, sources)


def same_loss(folder):
    chats, model = TokenDataset(f"{folder}/chat"), llama()
    total = count = 0
    for number, ids in enumerate(chats):
        ids = torch.tensor(ids.astype("int64"))[None]
        labels = ids.masked_fill(~torch.tensor(chats.mask(number))[None], -100)
        targets = int((labels[:, 1:] != -100).sum())
        total, count = total + model(ids, labels=labels).loss.item() * targets, count + targets
    packed = {"sources": f"{folder}/chat", "seq_len": 64, "packing": "best-fit", "epochs": 1}
    (batch,) = Loader(
        **packed, batch_size=16, shift_labels=False, mask_boundaries=True, cu_seqlens=True
    )
    assert (batch["position_ids"][:, 1:] == 0).any()
    batch.pop("sample_ids")
    assert abs(model(**batch, use_cache=False).loss.item() - total / count) < 1e-5
    data = {
        "train_dataset": Loader(**packed, batch_size=16),
        "eval_dataset": Loader(**packed, batch_size=3),
    }
    trainer = LoaderTrainer(model=llama(), args=settings(folder, max_steps=1), **data)
    assert abs(trainer.evaluate()["eval_loss"] - total / count) < 1e-5
    assert abs(trainer.train().training_loss - total / count) < 1e-5


class Counting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, int(batch["sample_ids"][0])))
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(model, path=None, data=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    lightning.Trainer(**quiet, **options).fit(model, data, ckpt_path=path)
    return model.seen


def finite_passes(folder):
    def data():
        return LoaderModule(Loader([list(range(13))], seq_len=4, batch_size=1, epochs=1))

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        f"{folder}/finite", "{step}", every_n_train_steps=1, save_top_k=-1
    )
    whole = fit(Counting(), None, data(), max_epochs=3, callbacks=[saving])
    assert whole == [(epoch, row) for epoch in range(3) for row in range(3)]
    for step in (2, 3, 6):
        path = f"{folder}/finite/step={step}.ckpt"
        rest = fit(Counting(), path, data(), max_epochs=3, enable_checkpointing=False)
        assert rest == whole[step:], (step, rest)


def readme_loss(folder):
    model, batch = llama(), next(iter(Loader(f"{folder}/a", seq_len=64, batch_size=8)))
    output = model(**batch)
    chances = output.logits.double().softmax(-1).gather(-1, batch["labels"][..., None])
    assert (batch["labels"][:, :-1] == batch["input_ids"][:, 1:]).all()
    assert abs(output.loss.item() + chances.log().mean().item()) < 1e-5


class Stepping(Counting):
    """Notes the rows of each optimizer step, and fails in the batch that starts at `fail_at`."""

    def __init__(self, fail_at=None):
        super().__init__()
        self.fail_at, self.hooked = fail_at, 0

    def on_before_batch_transfer(self, batch, dataloader_idx):
        self.hooked += 1
        return batch

    def training_step(self, batch):
        if self.fail_at == (self.current_epoch, int(batch["sample_ids"][0])):
            raise InterruptedError
        self.seen.append((self.global_step, batch["input_ids"][0, 0].item()))
        return self.weight.sum()


class Fetching(Stepping):
    def training_step(self, dataloader_iter):
        return super().training_step(next(dataloader_iter)[0])


def rows_39(**options):
    rows = [[n, n] for n in range(1, 40)]
    return LoaderModule(Loader(rows, seq_len=2, batch_size=1, packing="pad", **options))


def at_step_4(folder, name):
    saving = lightning.pytorch.callbacks.ModelCheckpoint
    return [saving(f"{folder}/{name}", "{step}", every_n_train_steps=4, save_top_k=-1)]


def start_a_pass_on_two(folder):
    """Global batches of 4 rows, so a pass has 10 steps."""
    options = {"max_steps": 4, "accumulate_grad_batches": 2, "devices": 2}
    fit(Stepping(), None, rows_39(epochs=1), **options, callbacks=at_step_4(folder, "two"))


def finish_the_pass(folder, devices, saved_on):
    options = {"max_epochs": 1, "accumulate_grad_batches": 4 // devices, "devices": devices}
    path = f"{folder}/{saved_on}/step=4.ckpt"
    seen = fit(Stepping(), path, rows_39(epochs=1), **options, enable_checkpointing=False)
    steps = [step for step, _ in seen]
    assert steps == [4 + n * devices // 4 for n in range(-(-23 // devices))], steps


def before_two(folder):
    options = {"max_steps": 4, "accumulate_grad_batches": 4}
    fit(Stepping(), None, rows_39(epochs=1), **options, callbacks=at_step_4(folder, "one"))


def interrupted_steps(folder):
    saving = lightning.pytorch.callbacks.OnExceptionCheckpoint
    options = {"max_steps": 30, "accumulate_grad_batches": 2}
    for kind in (Stepping, Fetching):
        for epochs, fail_at in (None, (0, 5)), (1, (0, 4)), (1, (0, 38)), (1, (1, 0)), (1, (1, 3)):
            whole = fit(kind(), None, rows_39(epochs=epochs), **options, enable_checkpointing=False)
            own = {"callbacks": [saving(place := f"{folder}/{kind.__name__}{epochs}{fail_at}")]}
            with pytest.raises(InterruptedError):
                fit(first := kind(fail_at), None, rows_39(epochs=epochs), **options, **own)
            path = f"{place}/on_exception.ckpt"
            rest = fit(kind(), path, rows_39(epochs=epochs), **options, enable_checkpointing=False)
            trained = [each for each in first.seen if each[0] < first.global_step]
            assert trained + rest == whole, (kind, epochs, fail_at, trained, rest)
            assert first.hooked or kind is Fetching
    first_pass, second = ([row for _, row in whole[at : at + 20]] for at in (0, 39))
    assert first_pass != second


def unadapted(folder):
    def loader():
        return Loader(f"{folder}/a", seq_len=8, batch_size=1)

    with pytest.warns(UserWarning, match="accelerate.prepare"):
        next(iter(Accelerator(cpu=True).prepare(DataLoader(ahead := loader(), batch_size=None))))
    with pytest.raises(DistPrepError, match=r"accelerate\.prepare"):
        loader().load_state_dict(ahead.state_dict())
    for name, wrap in {
        "bare": lambda x: x,
        "wrapped": partial(DataLoader, batch_size=None),
    }.items():
        with pytest.warns(UserWarning, match="LoaderModule"):
            fit(Counting(), None, wrap(loader()), max_steps=4, callbacks=at_step_4(folder, name))
        path, options = f"{folder}/{name}/step=4.ckpt", {"enable_checkpointing": False}
        for data in (wrap(loader()), LoaderModule(loader())):
            with pytest.raises(DistPrepError, match=r"loader\.seek"):
                fit(Counting(), path, data, max_steps=6, **options)
        (placed := loader()).seek(4)
        assert fit(Counting(), path, LoaderModule(placed), max_steps=6, **options) == [
            (0, 4),
            (0, 5),
        ]
    with pytest.warns(UserWarning, match="LoaderTrainer"), contextlib.suppress(Exception):
        Trainer(llama(), settings(folder, max_steps=1), train_dataset=loader()).train()


def dealt_again(folder):
    loader = Loader(f"{folder}/a", seq_len=8, batch_size=1)  # before there is a process group
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=False)
    )
    with pytest.raises(DistPrepError, match=r"never be read.*accelerate\.prepare"):
        next(iter(accelerator.prepare(DataLoader(loader))))


def raw_text(folder, **options):
    return Loader(f"{folder}/raw.jsonl", tokenizer=MISTRAL, seq_len=8, lanes=4, **options)


def save_raw_text(folder):
    accelerator = Accelerator(cpu=True)
    next(iter(prepare(accelerator, raw_text(folder, batch_size=3))))
    accelerator.save_state(f"{folder}/raw")


def resume_raw_text(folder):
    accelerator = Accelerator(cpu=True)
    resumed = prepare(accelerator, raw_text(folder, batch_size=6))
    unbroken = iter(raw_text(folder, batch_size=6))
    accelerator.load_state(f"{folder}/raw")
    next(unbroken)
    assert torch.equal(next(iter(resumed))["input_ids"], next(unbroken)["input_ids"])


def one_tensor_parallel_group(folder):
    """Both ranks hold parts of one model, so both must get every row."""
    from lightning.pytorch.strategies import ModelParallelStrategy
    from torch.distributed.device_mesh import init_device_mesh

    def loader():
        return Loader(f"{folder}/a", seq_len=8, batch_size=2)

    accelerator = Accelerator(cpu=True)
    for shape, wanted in (
        ((1, 2), [0, 1]),
        ((2, 1), [accelerator.process_index + n for n in (0, 2)]),
    ):
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp_shard", "tp"))
        accelerator.state.device_mesh = mesh
        assert next(iter(prepare(accelerator, loader())))["sample_ids"].tolist() == wanted
    accelerator.state.device_mesh = None
    strategy, data = ModelParallelStrategy(), LoaderModule(loader())
    names = "data_parallel", "tensor_parallel"
    strategy._device_mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=names)
    data.trainer = lightning.Trainer(accelerator="cpu", devices=1, strategy=strategy, logger=False)
    data.setup("fit")
    assert next(iter(data.train_dataloader()))["sample_ids"].tolist() == [0, 1]


def on_two(folder):
    dealt_again(folder)
    one_tensor_parallel_group(folder)
    save_raw_text(folder)
    start_a_pass_on_two(folder)
    finish_the_pass(folder, 2, "one")
    for host in ("trainer", "lightning", "accelerate"):
        example(host, folder, 2, **mix(folder, 1, 0))


def on_one(folder):
    second_half(folder)
    finish_the_pass(folder, 1, "two")
    for check in (
        readme_loss,
        same_loss,
        finite_passes,
        interrupted_steps,
        unadapted,
        resume_raw_text,
    ):
        check(folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](sys.argv[2])
