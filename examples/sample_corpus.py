"""Makes what the demo and the tutorial work on: sample_corpus.py FOLDER [MODULES]

The text is Python's standard library, as code and as the prose of its docstrings, which also
make the pages of a small crawl. It also writes a benchmark whose questions are in that text, and a
tokenizer that is trained on it.
"""

import ast
import gzip
import html
import json
import sys
import sysconfig
from pathlib import Path

import sentencepiece

LIBRARY = Path(sysconfig.get_path("stdlib"))
QUESTIONS = "heapq.py", "bisect.py", "textwrap.py", "fractions.py"


def docstrings(source):
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef
    nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds))
    return list(filter(None, map(ast.get_docstring, nodes)))


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_crawl(path, texts):
    """As Common Crawl stores its pages."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wb") as file:
        for name, text in texts.items():
            paragraphs = "".join(f"<p>{html.escape(each)}</p>" for each in text.split("\n\n"))
            page = f'<nav><a href="/">Home</a></nav><main>{paragraphs}</main>'
            reply = (
                f"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n{page}".encode()
            )
            headers = (
                f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: https://example.org/{name}\r\n"
                f"Content-Type: application/http\r\nContent-Length: {len(reply)}\r\n\r\n"
            )
            file.write(headers.encode() + reply + b"\r\n\r\n")


def train_tokenizer(path, texts):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line for text in texts for line in text.splitlines()),
            model_writer=file,
            model_type="bpe",
            vocab_size=2000,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            user_defined_symbols=["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
            minloglevel=2,
        )


def main(folder, most=None):
    unwanted = {"site-packages", "test", "tests", "idle_test", "lib2to3"}
    names = [path.relative_to(LIBRARY) for path in sorted(LIBRARY.rglob("*.py"))]
    names = [str(name) for name in names if unwanted.isdisjoint(name.parts)]
    names = dict.fromkeys([*names[:: max(len(names) // (most or len(names)), 1)], *QUESTIONS])
    code = {name: (LIBRARY / name).read_text("utf-8", "replace") for name in names}
    docs = {name: docstrings(source) for name, source in code.items()}
    prose = {name: "\n\n".join(texts) for name, texts in docs.items()}
    for kind, texts in ("code", code), ("prose", prose):
        records = ({"module": name, "kind": kind, "text": text} for name, text in texts.items())
        write_records(folder / "raw" / f"{kind}.jsonl", records)
    write_crawl(folder / "crawl" / "pages.warc.gz", prose)
    questions = ({"question": max(docs[name], key=len)} for name in QUESTIONS)
    write_records(folder / "benchmark.jsonl", questions)
    train_tokenizer(folder / "tokenizer.model", list(code.values())[:: len(code) // 40 + 1])
    print(f"wrote raw/ with {len(code):,} modules, crawl/, benchmark.jsonl and tokenizer.model")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
