"""The hub counts a user's requests. A stand-in on loopback counts them here."""

import json
import re
from collections import Counter
from urllib.parse import parse_qs, unquote, urlsplit

from tests.helpers import MISTRAL, documents, expected, jsonl, real_texts, tool
from tests.storage.stand_in import serving

COMMIT, TEXTS = "c" * 40, real_texts(300)
PADDING = b"\n" * (9 << 20)  # so that a file takes several requests
FILES = {"a.jsonl": jsonl(TEXTS[:200]) + PADDING, "b.jsonl": jsonl(TEXTS[200:])}


class Hub:
    """Its files lie on another server, whose first link to b.jsonl has run out."""

    def __init__(self):
        self.counts, self.revisions, self.storage = Counter(), [], None

    def site(self, request):
        path = unquote(urlsplit(request.path).path)
        kind = "api" if path.startswith("/api/datasets") else path.rpartition("/")[2]
        self.counts[kind] += 1
        entries = [{"type": "file", "path": n, "oid": n, "size": len(v)} for n, v in FILES.items()]
        if kind == "a.jsonl" and self.counts[kind] == 1:
            request.answer(429, ratelimit='"resolvers";r=0;t=1')
        elif kind in FILES:
            link = f"http://localhost:{self.storage}/{kind}?try={self.counts[kind]}"
            facts = {"x_repo_commit": COMMIT, "x_linked_etag": kind}
            request.answer(302, location=link, x_linked_size=len(FILES[kind]), **facts)
        elif kind != "api":
            request.answer(404)
        elif "/tree/" in path:
            request.answer(200, json.dumps(entries).encode())
        elif "/paths-info/" in path:
            asked = parse_qs(request.body.decode())["paths"]
            request.answer(200, json.dumps([e for e in entries if e["path"] in asked]).encode())
        else:
            self.revisions.append(path.partition("/revision/")[2])
            request.answer(200, json.dumps({"id": "owner/name", "sha": COMMIT}).encode())

    def files(self, request):
        self.counts["tokens given away"] += "authorization" in request.headers
        if request.path == "/b.jsonl?try=1":
            return request.answer(403)
        data = FILES[urlsplit(request.path).path[1:]]
        start, last = map(int, re.findall(r"\d+", request.headers["range"]))
        span = f"bytes {start}-{last}/{len(data)}"
        request.answer(206, data[start : last + 1], content_range=span)


def test_requests_do_not_grow_with_the_ranks_or_the_bytes(out, tmp_path):
    hub = Hub()
    with serving(hub.site) as site, serving(hub.files) as hub.storage:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{site}", "HF_HOME": str(tmp_path / "hf")}
        env |= {"HF_TOKEN": "secret", "HF_HUB_DISABLE_TELEMETRY": "1"}
        url = "hf://datasets/owner/name@refs/convert/parquet"
        tool("encode", url, "-o", out, "--tokenizer", MISTRAL, env=env, ranks=4, timeout=60)
    assert documents(out) == expected(TEXTS) and hub.revisions == ["refs/convert/parquet"]
    assert hub.counts["api"] <= 4 and not hub.counts["tokens given away"]
    assert hub.counts["a.jsonl"] == hub.counts["b.jsonl"] == 2  # each failed once
