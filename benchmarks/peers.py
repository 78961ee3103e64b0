"""What a user would otherwise write: python benchmarks/peers.py NAME INPUT OUTPUT TOKENIZER."""

import itertools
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


def bare_loop(source, output, tokenizer):
    """One of 2 ranks: read, parse, fastokens, write. No index, EOD, merge, checks or sync."""
    import fastokens
    import orjson
    from mpi4py import MPI

    engine, rank = fastokens.Tokenizer.from_file(tokenizer), MPI.COMM_WORLD.rank
    lines = lines_of_half(source, rank)
    with open(f"{output}.{rank}", "wb") as out:
        while texts := [orjson.loads(line)["text"] for line in itertools.islice(lines, 256)]:
            ids, _ = engine.encode_batch_flat(texts, split_special_tokens=True)
            out.write(np.frombuffer(ids, np.uint32).astype(np.uint16))
    MPI.COMM_WORLD.Barrier()


def datatrove(folder, output, tokenizer):
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer

    write = MegatronDocumentTokenizer(
        output, tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>", batch_size=1000
    )
    steps, logs = [JsonlReader(folder), write], f"{output}/logs"
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=logs, skip_completed=False).run()


def gigatoken(source, output, model):
    """Its own file reader, on its own threads. No index, EOD, checks or sync."""
    import awkward
    import gigatoken

    load = gigatoken.Tokenizer
    tokenizer = load(model) if model.endswith(".json") else load.from_sentencepiece(model)
    ids = tokenizer.encode_files(gigatoken.JsonlFileSource([source]))
    awkward.to_numpy(awkward.flatten(ids)).astype(np.uint16).tofile(output)


def minhash(folder, output):
    """datatrove's four stages, with its defaults."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash as stages
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    signatures, buckets, removed = (f"{output}/{name}" for name in ("sigs", "buckets", "removed"))
    write = JsonlWriter(f"{output}/kept", compression=None)
    pipelines = [
        ([JsonlReader(folder), stages.MinhashDedupSignature(signatures)], 2),
        ([stages.MinhashDedupBuckets(signatures, buckets)], stages.MinhashConfig().num_buckets),
        ([stages.MinhashDedupCluster(buckets, removed)], 1),
        ([JsonlReader(folder), stages.MinhashDedupFilter(removed), write], 2),
    ]
    for number, (steps, tasks) in enumerate(pipelines):
        logs = f"{output}/logs{number}"
        LocalPipelineExecutor(steps, tasks=tasks, workers=min(tasks, 2), logging_dir=logs).run()


def minhash_pairs(source, language):
    """For each two lines, whether they share one of datatrove's bands. It then drops one."""
    from datatrove.pipeline.dedup import MinhashDedupSignature

    stage = MinhashDedupSignature(os.path.dirname(source), language=language)
    with open(source) as file:
        texts = [json.loads(line)["text"] for line in file]
    bands = [stage.get_signature(stage.get_shingles(text)) for text in texts]
    pairs = zip(bands[::2], bands[1::2], strict=True)
    print(json.dumps([any(map(np.array_equal, *pair)) for pair in pairs]))


def decon(folder, references, output):
    import decon

    decon.detect(decon.Config(folder, references, output, worker_threads=2))


def fineweb_filters():
    """As in datatrove's FineWeb example, after the language."""
    from datatrove.pipeline import filters

    return [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]


def fineweb_half(half, source, output, model=None):
    """Writes, for each record, the reason for which it is dropped or its text."""
    from datatrove.data import Document

    steps = fineweb_filters()
    if model:  # datatrove's own language filter would download its model
        import fasttext

        languages = fasttext.load_model(model)
    with open(f"{output}.{half}", "w") as out:
        for line in lines_of_half(source, half):
            document, reason = Document(json.loads(line)["text"], ""), None
            if model:
                (labels,), (scores,) = languages.predict([document.text.replace("\n", " ")], k=-1)
                reason = None if labels[0] == "__label__en" and scores[0] > 0.65 else "language"
            for step in steps:
                if not reason and (verdict := step.filter(document)) is not True:
                    reason = verdict[1]
            print(json.dumps({"reason": reason, "text": document.text}), file=out)


def fasttext_half(half, source, model):
    import fasttext

    classifier = fasttext.load_model(model)
    for line in lines_of_half(source, half):
        classifier.predict([json.loads(line)["text"].replace("\n", " ")])


def in_two_processes(work, *args):
    with multiprocessing.Pool(2) as pool:
        pool.starmap(work, [(half, *args) for half in (0, 1)])


PEERS = {
    "sentencepiece": lambda *args: in_two_processes(sentencepiece_half, *args),
    "gigatoken": gigatoken,
    "bare": bare_loop,
    "datatrove": datatrove,
    "minhash": minhash,
    "minhash-pairs": minhash_pairs,
    "decon": decon,
    "fineweb": lambda *args: in_two_processes(fineweb_half, *args),
    "fasttext": lambda *args: in_two_processes(fasttext_half, *args),
}

if __name__ == "__main__":
    PEERS[sys.argv[1]](*sys.argv[2:])
