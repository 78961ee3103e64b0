"""Compare the command's output with each tokenizer's own library, document by document."""

import itertools

from benchmarks.common import CORPUS, WORK, encode, note, records
from dist_prep import TokenDataset
from tests import makers
from tests.references import MAKERS, PATHS, hugging_face, reference, write_llama2_json

COUNT = 5000
HUB_ID = "openai-community/gpt2"
OTHERS = MAKERS | {"revision": ("auto", HUB_ID)}


def differences(name, tokenizer, library, mode, count):
    flags = ["--no-eod", "--special-tokens", mode, "--count", count]
    report = encode(CORPUS, *flags, tokenizer=tokenizer).output
    engine = next(line for line in report.splitlines() if "engine" in line).split(None, 1)[1]
    documents = (document.tolist() for document in TokenDataset(WORK / "out"))
    wanted = filter(None, (library(r["text"]) for r in itertools.islice(records(), count)))
    wrong = [got != ids for got, ids in itertools.zip_longest(documents, wanted)]
    note(f"{name}, {mode} ({engine})", f"{sum(wrong)} of {len(wrong):,} documents differ")
    return sum(wrong)


def against_maker(name):
    maker, path = OTHERS[name]
    texts = [record["text"] for record in itertools.islice(records(), COUNT)]
    [answer] = makers.ask([(maker, path, texts)], timeout=900)
    tokenizer = f"{path}@main" if path == HUB_ID else path
    return sum(
        differences(name, tokenizer, dict(zip(texts, answer[mode], strict=True)).get, mode, COUNT)
        for mode in (["text"] if maker == "mistral" else ["text", "parse"])
    )


NAMES = [*PATHS, "llama2-json", *OTHERS]


def check(name):
    """Returns how many documents differ."""
    WORK.mkdir(exist_ok=True)
    if name in OTHERS:
        return against_maker(name)
    wrong, whole = 0, name in ("mistral", "t5")
    for mode in ["text"] if whole else ["text", "parse"]:
        path = PATHS.get(name) or write_llama2_json(WORK / "tokenizer.json", "legacy")
        parse = mode == "parse"
        library = reference(name, parse) if name in PATHS else hugging_face(path, parse)
        wrong += differences(name, path, library, mode, 10**9 if whole else COUNT)
    return wrong
