"""The main job on 2 ranks, over Python's standard library, with a tokenizer trained on the spot."""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import sentencepiece

from dist_prep import TokenDataset

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
corpus, model, output = folder / "stdlib.jsonl", folder / "tokenizer.model", folder / "stdlib"

library = Path(sysconfig.get_path("stdlib"))
paths = sorted(path for path in library.rglob("*.py") if "site-packages" not in path.parts)
texts = [path.read_text("utf-8", "replace") for path in paths]
with corpus.open("w") as file:
    for path, text in zip(paths, texts, strict=True):
        print(json.dumps({"path": str(path.relative_to(library)), "text": text}), file=file)
print(f"Wrote {len(texts):,} files of the standard library to {corpus}.")

with model.open("wb") as file:
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in texts[::10] for line in text.splitlines()),
        model_writer=file,
        model_type="bpe",
        vocab_size=4000,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
print(f"Trained {model}.")

command = f"mpiexec -n 2 dist-prep encode {corpus} -o {output} --tokenizer {model} --overwrite"
print(f"\n$ {command}", flush=True)
subprocess.run(shlex.split(command), check=True)

ids = TokenDataset(output)[0].tolist()
tokenizer = sentencepiece.SentencePieceProcessor(str(model))
print(f"\nDocument 0 has {len(ids):,} tokens: {ids[:12]} ...")
print(f"They decode to: {tokenizer.decode(ids[:24])!r} ...")
if ids[:-1] != tokenizer.encode(next(filter(None, texts))):
    sys.exit("They differ from sentencepiece's.")
print("They equal sentencepiece's, followed by EOD.")
