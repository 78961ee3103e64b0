"""Running the tool as users do, and the naive serial versions that tests compare against."""

import json
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

import pytest
import sentencepiece

from dist_prep import DistPrepError, TokenDataset
from dist_prep.columns.ragged import split_lines
from dist_prep.encoders import encoder
from dist_prep.inputs.batch import line_batch
from dist_prep.inputs.catalog import Input
from dist_prep.inputs.file_formats import JSONL
from dist_prep.inputs.jsonl_index import Stamp
from dist_prep.storage import store

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TOKENIZERS = ROOT / ".cache" / "tokenizers"
MISTRAL = TOKENIZERS / "mistral" / "tokenizer.model"
T5 = TOKENIZERS / "t5" / "spiece.model"
SMOLLM2 = TOKENIZERS / "smollm2"
STABLE = (".bin", ".idx", ".json", ".src")
FOREIGN = [
    "Größe, déjà vu – „Straße“ für Öl",
    "Это не перевод, а проверка кириллицы.",
    "日本語の文章と中文句子が混ざる。",
    "한국어 문장 그리고 العربية و עברית",
    "नमस्ते ภาษาไทย 👩‍💻 🇺🇳 ½ ﬁ ①",
]


def start(command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": ROOT} | options
    env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", **options.pop("env", {})}
    command = list(map(str, command))
    return subprocess.Popen(command, env=env, text=True, start_new_session=True, **options)


def finish(process, code=0, timeout=150):
    """Wait for a process. `code` None takes any exit, and "fail" any but 0."""
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    good = process.returncode != 0 if code == "fail" else code in (None, process.returncode)
    assert good, f"exit {process.returncode}\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def sh(*command, code=0, timeout=150, **options):
    return finish(start(command, **options), code, timeout)


def launcher(ranks):
    return [BIN / "mpiexec", "-n", ranks] if ranks else []


def tool(*args, ranks=None, **options):
    return sh(*launcher(ranks), BIN / "dist-prep", *args, **options)


def on_ranks(ranks, function, *args, launch=None, **options):
    """Call `function(comm, *args)` on real ranks, and return each rank's result."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "call").write_bytes(pickle.dumps((function, args)))
        sh(*(launch or launcher(ranks)), sys.executable, "-m", "tests.rank", folder, **options)
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(ranks)]


def faulty(fault, *args, ranks=None):
    """The command line for `dist-prep`, with a fault planted: see tests/faults.py."""
    return [*launcher(ranks), sys.executable, "-m", "tests.faults", json.dumps(fault), *args]


def share_tokenizers():
    """Load each SentencePiece model once in this process, which saves the suite minutes."""
    real = encoder.open_tokenizer

    @cache
    def shared(files, parse, version):
        tokenizer = real(files, parse)
        tokenizer.fast_engine = cache(tokenizer.fast_engine)
        return tokenizer

    encoder.open_tokenizer = lambda files, parse: (
        shared(files, parse, sentencepiece.__version__)
        if files.kind == "sentencepiece"
        else real(files, parse)
    )


@cache
def real_texts(count=400, longest=3000):
    """Code and prose from the standard library, with other scripts mixed in."""
    rng, texts = random.Random(0), []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text, at = path.read_text("utf-8"), 0
        while at < len(text):
            size = rng.randint(20, longest)
            texts.append(text[at : at + size] + rng.choice([*FOREIGN, *[""] * 10]))
            at += size
    return rng.sample(texts, count)


def jsonl(texts, key="text"):
    lines = (json.dumps({"id": n, key: text}, ensure_ascii=False) for n, text in enumerate(texts))
    return "".join(line + "\n" for line in lines).encode()


def write_jsonl(path, texts, key="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jsonl(texts, key))
    return path


@cache
def processor(model=MISTRAL):
    return sentencepiece.SentencePieceProcessor(str(model))


def expected(texts, model=MISTRAL):
    library = processor(model)
    return [[*ids, library.eos_id()] for ids in map(library.encode, texts) if ids]


def documents(prefix):
    return [document.tolist() for document in TokenDataset(prefix)]


def everything(folder):
    """The bytes of each file on a disk or in a bucket, but for the run records."""
    folder = str(folder)
    names = store.files_under(folder) if store.is_folder(folder) else ()
    return {name: store.read(f"{folder}/{name}") for name in names if ".run" not in name}


def stored(prefix, endings=STABLE):
    return {ending: Path(f"{prefix}{ending}").read_bytes() for ending in endings}


def manifest(prefix):
    return json.loads(Path(f"{prefix}.json").read_text())


def names(folder):
    """All but the receipts, which tests/jobs/test_neighbours.py looks after."""
    return sorted(name for name in os.listdir(folder) if not name.endswith(".dist_prep"))


def batch_of_lines(data):
    """JSONL that is in no file."""
    item = Input(0, "memory.jsonl", Stamp(len(data), 0, 0), JSONL, -1, 0)
    return line_batch(item, 0, 1, data, *split_lines(data)[:2], len(data))


def one_error(result, *words):
    """The run gave exactly one message, with these words and no traceback."""
    errors = [line for line in result.stderr.splitlines() if "error:" in line]
    assert len(errors) == 1 and "Traceback" not in result.stderr, result.stderr
    assert all(word in errors[0] for word in words), errors[0]


def write(name, data):
    """Bytes or a text as they are, and a list of texts or records as JSONL."""
    if isinstance(data, list):
        records = ({"text": each} if isinstance(each, str) else each for each in data)
        data = "".join(json.dumps(record) + "\n" for record in records)
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def warc_response(url, body, kind="text/html", status="200 OK"):
    block = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n\r\n".encode() + body
    headers = (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: {url}\r\n"
        "WARC-Date: 2026-01-02T03:04:05Z\r\nContent-Type: application/http; msgtype=response\r\n"
        f"Content-Length: {len(block)}\r\n\r\n"
    )
    return headers.encode() + block + b"\r\n\r\n"


def texts_of(prefix="out/web"):
    return processor().decode(documents(prefix))


def numbered(count, word="text"):
    return [f"{word} {n}" for n in range(count)]


def refusal(*words):
    """A context in which a job must stop with these words, in this order."""
    return pytest.raises(DistPrepError, match="(?s)" + ".*".join(map(re.escape, words)))


def follow_page(name, folder, env):
    """Runs a page's examples in order. Each must print the `output` that follows it."""
    page, printed = (ROOT / "docs" / name).read_text(), ""
    for kind, block in re.findall(r"^```(sh|python|output)\n(.*?)^```", page, re.M | re.S):
        if kind == "output":
            for line in block.splitlines():
                assert re.search(".*".join(map(re.escape, line.split("..."))), printed), printed
            continue
        makers = {"PYTHONPATH": f"{ROOT}/.venv/makers"} if "transformers" in block else {}
        command = ["bash", "-euc"] if kind == "sh" else [sys.executable, "-c"]
        result = sh(*command, block, cwd=folder, env=env | makers)
        printed = result.stdout + result.stderr
