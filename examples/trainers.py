"""Train a tiny Llama from a Loader, in one of three trainers. Run it again to resume.

    torchrun --nproc-per-node 2 examples/trainers.py trainer out/web runs/a --steps 20
    python examples/trainers.py trainer out/web runs/a --steps 40

A step has --rows rows on any number of processes. It prints the sample ids that are trained on.
"""

import argparse
import json
import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from dist_prep.loader import Loader

BATCH = 2


def report(host, kind, step, batch):
    """One write, so that the processes' lines do not run into each other."""
    os.write(1, f"\n{host} {kind} {step} {batch['sample_ids'].tolist()}\n".encode())


def loss_of(model, batch):
    return model(**{name: batch[name] for name in ("input_ids", "position_ids", "labels")}).loss


def with_trainer(model, train, valid, args, accumulation):
    from transformers import TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint

    from dist_prep.loader.trainer import LoaderTrainer

    class Reporting(LoaderTrainer):
        def training_step(self, model, inputs, *rest):
            report(args.host, "train", self.state.global_step, inputs)
            return super().training_step(model, inputs, *rest)

        def prediction_step(self, model, inputs, *rest, **options):
            report(args.host, "valid", self.state.global_step, inputs)
            return super().prediction_step(model, inputs, *rest, **options)

    settings = TrainingArguments(
        args.folder,
        max_steps=args.steps,
        gradient_accumulation_steps=accumulation,
        save_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    )
    trainer = Reporting(model=model, args=settings, train_dataset=train, eval_dataset=valid)
    trainer.train(get_last_checkpoint(args.folder))


def with_accelerate(model, train, valid, args, accumulation):
    from accelerate import Accelerator

    from dist_prep.loader.accelerate import prepare

    accelerator = Accelerator(
        gradient_accumulation_steps=accumulation, cpu=not torch.cuda.is_available()
    )
    batches = iter(prepare(accelerator, train, model))
    validation = prepare(accelerator, valid, model, validation=True)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
    done = max(map(int, os.listdir(args.folder)), default=0)
    if done:
        accelerator.load_state(f"{args.folder}/{done}")
        accelerator.step = 0  # its count of batches was for the accumulation of that run
    for step in range(done, args.steps):
        for _ in range(accumulation):
            with accelerator.accumulate(model):
                report(args.host, "train", step, batch := next(batches))
                accelerator.backward(loss_of(model, batch))
                optimizer.step()
                optimizer.zero_grad()
        if step % 2:
            with torch.no_grad():
                report(args.host, "valid", step + 1, batch := next(iter(validation)))
                accelerator.print("validation loss", loss_of(model, batch).item())
            accelerator.save_state(f"{args.folder}/{step + 1}")
    accelerator.end_training()


def with_lightning(model, train, valid, args, accumulation):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    from dist_prep.loader.lightning import LoaderModule

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            report(args.host, "train", self.global_step, batch)
            return loss_of(self.model, batch)

        def validation_step(self, batch):
            report(args.host, "valid", self.global_step, batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(
        max_steps=args.steps,
        max_epochs=-1,
        devices=int(os.environ.get("WORLD_SIZE", "1")),
        accumulate_grad_batches=accumulation,
        val_check_interval=2 * accumulation,
        limit_val_batches=1,
        callbacks=[ModelCheckpoint(args.folder, every_n_train_steps=2, save_last=True)],
        logger=False,
        enable_progress_bar=False,
    )
    last = os.path.join(args.folder, "last.ckpt")
    data = LoaderModule(train, valid)
    trainer.fit(Module(), datamodule=data, ckpt_path=last if os.path.exists(last) else None)


def main(argv=None):
    hosts = {"trainer": with_trainer, "accelerate": with_accelerate, "lightning": with_lightning}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("host", choices=hosts)
    parser.add_argument("data", help="the prefix of a dataset that was encoded with --holdout")
    parser.add_argument("folder", help="for the checkpoints")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--vocab-size", type=int, default=50_304)
    parser.add_argument("--loader", type=json.loads, default={}, help="more options, as JSON")
    args = parser.parse_args(argv)
    os.makedirs(args.folder, exist_ok=True)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=args.vocab_size, num_hidden_layers=1, **sizes))
    train = Loader(**{"sources": args.data, "seq_len": 32, "batch_size": BATCH} | args.loader)
    valid = Loader(args.data + "_valid", seq_len=32, batch_size=BATCH, epochs=1)
    accumulation = args.rows // (BATCH * int(os.environ.get("WORLD_SIZE", "1")))
    hosts[args.host](model, train, valid, args, accumulation)


if __name__ == "__main__":
    main()
