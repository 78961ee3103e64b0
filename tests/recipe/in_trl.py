"""Checks against TRL's trainers, which run on their own versions of our dependencies."""

import torch
from datasets import Dataset, load_dataset
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from dist_prep import TokenDataset, encode
from dist_prep.cluster.comm import OneProcess
from dist_prep.jobs.export import run_export
from dist_prep.jobs.export.settings import ExportSettings
from dist_prep.loader import Loader
from tests.helpers import write
from tests.recipe.conversations import say
from tests.team import Alone

SETTINGS = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
TOKENIZER = PreTrainedTokenizerFast.from_pretrained("m", eos_token="<|endoftext|>")


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=49152, num_hidden_layers=1, initializer_range=0.3, **sizes)
    return LlamaForCausalLM(config)


def one_step():
    chats = [[say("user", "Hi " * n), say("assistant", f"Answer {n} " * n)] for n in range(1, 13)]
    write("chats.jsonl", [{"messages": each} for each in chats])
    encode("chats.jsonl", "sft", tokenizer="m", chat="messages", holdout=0.3)
    Alone().export("sft", "hf", "exported")
    splits, rows = load_dataset("exported"), len(TokenDataset("sft"))
    assert [len(splits["train"]), len(splits["validation"])] == [rows, 12 - rows]
    (batch,) = Loader("sft", packing="pad", seq_len=96, batch_size=rows, epochs=1)
    with torch.no_grad():
        ours = llama()(**batch).loss.item()
    config = SFTConfig("out", per_device_train_batch_size=rows, max_steps=1, **SETTINGS)
    trainer = SFTTrainer(llama(), config, train_dataset=splits["train"], processing_class=TOKENIZER)
    assert abs(trainer.train().training_loss - ours) < 1e-4


def same_pairs():
    asked = [say("user", "1"), say("assistant", "A"), say("user", "2")]
    yes, no = ([say("assistant", each)] for each in ("Yes, it is.", "No"))
    as_text = {"eod_token": "<|endoftext|>"}
    for record, options in (
        ({"prompt": asked, "chosen": yes, "rejected": no}, {"prompt": "prompt"}),
        ({"chosen": asked + yes, "rejected": asked + no}, {}),
        ({"prompt": "a no", "chosen": "te", "rejected": " b"}, as_text | {"prompt": "prompt"}),
        ({"chosen": "It is blue", "rejected": "It is black"}, as_text),
    ):
        keys = {"chosen": "chosen", "rejected": "rejected", "overwrite": True}
        encode(write("pairs.jsonl", [record]), "pairs", tokenizer="m", **keys, **options)
        given = {"train_dataset": Dataset.from_list([record]), "processing_class": TOKENIZER}
        theirs = DPOTrainer(llama(), llama(), DPOConfig("out", **SETTINGS), **given).train_dataset[
            0
        ]
        run_export(OneProcess(), ExportSettings("pairs", "hf", "table", overwrite=True))
        given["train_dataset"] = Dataset.from_parquet("table/data/*.parquet", keep_in_memory=True)
        trainer = DPOTrainer(llama(), llama(), DPOConfig("out", **SETTINGS), **given)
        exported, batch = trainer.train_dataset[0], trainer.data_collator([theirs])
        assert exported["prompt_ids"] == theirs["prompt_ids"], record
        assert exported["chosen_ids"][: len(theirs["chosen_ids"])] == theirs["chosen_ids"], record
        length = batch["input_ids"].shape[1]
        ours = next(
            iter(Loader("pairs", seq_len=length, batch_size=1, pad_id=TOKENIZER.pad_token_id))
        )
        assert all(ours[name].tolist() == each.tolist() for name, each in batch.items()), record
        for side in "chosen", "rejected":
            ours = TokenDataset(f"pairs_{side}")
            assert ours[0][~ours.mask(0)].tolist() == theirs["prompt_ids"], record
            assert ours[0][ours.mask(0)].tolist() == theirs[f"{side}_ids"], record


one_step()
same_pairs()
