"""What a user would otherwise write: python benchmarks/peers.py NAME INPUT OUTPUT TOKENIZER."""

import json
import multiprocessing
import os
import sys

import numpy as np


def lines_of_half(source, half):
    middle = os.path.getsize(source) // 2
    with open(source, "rb") as file:
        file.seek(middle)
        middle += len(file.readline())
        at = file.seek(middle if half else 0)
        for line in file:
            if not half and at >= middle:
                return
            at += len(line)
            yield line


def sentencepiece_half(half, source, output, model):
    import sentencepiece

    tokenizer = sentencepiece.SentencePieceProcessor(model)
    with open(f"{output}.{half}", "wb") as out:
        for line in lines_of_half(source, half):
            ids = tokenizer.encode(json.loads(line)["text"])
            out.write(np.array([*ids, tokenizer.eos_id()], np.uint16))


def in_two_processes(work, *args):
    with multiprocessing.Pool(2) as pool:
        pool.starmap(work, [(half, *args) for half in (0, 1)])


PEERS = {
    "sentencepiece": lambda *args: in_two_processes(sentencepiece_half, *args),
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
