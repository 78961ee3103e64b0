"""Compare the command's output with each tokenizer's own library, document by document."""

import sys

import sentencepiece

from benchmarks.common import CORPUS, MISTRAL, TOKENIZERS, WORK, encode, note, records
from dist_prep import TokenDataset


def check(name, tokenizer, reference, *flags):
    report = encode(CORPUS, "--no-eod", *flags, tokenizer=tokenizer).output
    engine = next(line for line in report.splitlines() if "engine" in line).split(None, 1)[1]
    documents = TokenDataset(WORK / "out")
    wanted = filter(None, (reference(record["text"]) for record in records()))
    wrong = sum(got.tolist() != ids for got, ids in zip(documents, wanted, strict=False))
    note(f"{name} ({engine})", f"{wrong} of {len(documents):,} documents differ")
    return wrong


def main():
    WORK.mkdir(exist_ok=True)
    wrong = 0
    for model in (MISTRAL, TOKENIZERS / "t5" / "spiece.model"):
        library = sentencepiece.SentencePieceProcessor(str(model))
        wrong += check(model.parent.name, model, library.encode)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
