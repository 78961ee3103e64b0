"""Checks that need the trainers, which run on their own versions of our dependencies."""

import contextlib
import json
import sys
import warnings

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
            def _advance(self, samples, sources=sources):
                super()._advance(samples)
                sources |= {
                    self.locate(each.number).source for each in samples if not self._restart
                }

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


def unadapted(folder):
    def loader():
        return Loader(f"{folder}/a", seq_len=8, batch_size=1)

    with pytest.warns(UserWarning, match="accelerate.prepare"):
        next(iter(Accelerator(cpu=True).prepare(DataLoader(loader(), batch_size=None))))
    for data in (loader(), DataLoader(loader(), batch_size=None)):
        with pytest.warns(UserWarning, match="LoaderModule"):
            fit(Counting(), None, data, max_steps=1, enable_checkpointing=False)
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
    resumed, unbroken = (
        prepare(accelerator, raw_text(folder, batch_size=6)),
        iter(raw_text(folder, batch_size=6)),
    )
    accelerator.load_state(f"{folder}/raw")
    next(unbroken)
    assert torch.equal(next(iter(resumed))["input_ids"], next(unbroken)["input_ids"])


def on_two(folder):
    dealt_again(folder)
    save_raw_text(folder)
    for host in ("trainer", "lightning", "accelerate"):
        example(host, folder, 2, **mix(folder, 1, 0))


def on_one(folder):
    second_half(folder)
    for check in (same_loss, finite_passes, unadapted, resume_raw_text):
        check(folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](sys.argv[2])
