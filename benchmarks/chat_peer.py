"""The usual way to encode chats: python benchmarks/chat_peer.py INPUT MODEL SCRATCH."""

import os
import sys
import tempfile

sys.path.pop(0)  # this folder has a datasets.py
os.environ |= {"HF_HUB_OFFLINE": "1", "USE_TORCH": "0", "TOKENIZERS_PARALLELISM": "false"}
sys.modules["torch"] = None  # neither library needs it, and it takes seconds to load


def main(source, model, scratch):
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    del sys.modules["torch"]

    def ids(batch):
        return {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)}

    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        chats = load_dataset("json", data_files=source, split="train", cache_dir=cache)
        chats.map(ids, batched=True, num_proc=2, remove_columns=["messages"])


main(*sys.argv[1:])
