"""A web server, and stand-ins for the hub, Google Cloud Storage and Azure."""

import hashlib
import json
import re
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from dist_prep import encode
from dist_prep.storage import store
from tests.helpers import MISTRAL, documents, expected, jsonl, one_error, real_texts, tool
from tests.sharding import text_of
from tests.storage.stand_in import Request
from tests.storage.test_buckets import in_a_fork

TEXTS, SECRET, COMMIT = real_texts(300), "s3cr3t", "c" * 40
OBJECTS = {"in/a.jsonl": jsonl(TEXTS[:280]), "in/b.jsonl": jsonl(TEXTS[280:])}
DATE = "Tue, 14 Nov 2023 22:13:20 GMT"


def tag(name):
    return hashlib.sha1(OBJECTS[name]).hexdigest()


def hub_entry(name):
    if name not in OBJECTS:
        return {"type": "directory", "path": name, "oid": COMMIT}
    return {"type": "file", "path": name, "oid": tag(name), "size": len(OBJECTS[name])}


def listing(prefix, azure):
    names = [name for name in OBJECTS if name.rpartition("/")[0] + "/" == prefix]
    if azure:
        entries = "".join(
            f"<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified>"
            f"<Etag>{tag(name)}</Etag><Content-Length>{len(OBJECTS[name])}</Content-Length>"
            "<Content-Type>text/plain</Content-Type></Properties></Blob>"
            for name in names
        )
        return f"<EnumerationResults><Blobs>{entries}</Blobs></EnumerationResults>"
    entries = "".join(
        f"<Contents><Key>{name}</Key><LastModified>2023-11-14T22:13:20Z</LastModified>"
        f"<ETag>{tag(name)}</ETag><Size>{len(OBJECTS[name])}</Size></Contents>"
        for name in names
    )
    return f"<ListBucketResult>{entries}</ListBucketResult>"


class Handler(Request):
    def do_GET(self):
        path, query = unquote(urlsplit(self.path).path), parse_qs(urlsplit(self.path).query)
        if path.startswith("/signed") and query.get("sig") != [SECRET]:
            return self.answer(403 if "sig" in query else 400, self.path.encode())
        if path.startswith("/api/"):
            found = {"id": "owner/name", "sha": COMMIT}
            if "/tree/" in path:
                inside = path.partition(COMMIT)[2].strip("/")
                if inside not in ("", "in"):
                    return self.answer(404, x_error_code="EntryNotFound")
                found = list(map(hub_entry, OBJECTS if inside else ["in"]))
            return self.answer(200, json.dumps(found).encode())
        if "delimiter" in query:
            return self.answer(200, listing(query.get("prefix", [""])[0], "comp" in query).encode())
        if (name := "/".join(path.split("/")[-2:])) not in OBJECTS:
            return self.answer(404)
        data, headers = OBJECTS[name], {"etag": f'"{tag(name)}"', "last_modified": DATE}
        if not self.headers["range"] or path.startswith("/whole"):
            return self.answer(200, data, **headers)
        start, last = map(int, re.findall(r"\d+", self.headers["range"]))
        span = f"bytes {start}-{min(last, len(data) - 1)}/{len(data)}"
        return self.answer(206, data[start : last + 1], content_range=span, **headers)

    do_HEAD = do_GET

    def do_POST(self):
        asked = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())["paths"]
        found = [hub_entry(name) for name in asked if name in (*OBJECTS, "in")]
        self.answer(200, json.dumps(found).encode())


@pytest.fixture(scope="module")
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_signed_query_is_used_and_never_shown(web, out):
    urls = [f"{web}/signed/{name}?sig={SECRET}" for name in OBJECTS]
    urls[1] = urls[1].replace("://", f"://user:{SECRET}@")
    done = tool("encode", *urls, "-o", out, "--tokenizer", MISTRAL, ranks=2, timeout=60)
    assert documents(out) == expected(TEXTS)
    assert SECRET not in done.stdout + done.stderr and SECRET.encode() not in text_of(out.parent)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (f"signed/in/a.jsonl?sig=old{SECRET}", "expired"),
        (f"signed/in/a.jsonl?other={SECRET}", "400"),
        (f"signed/in/absent.jsonl?sig={SECRET}", "absent.jsonl"),
        (f"whole/in/a.jsonl?sig={SECRET}", "ange request"),
    ],
)
def test_no_message_shows_the_query(web, out, path, words):
    done = tool(
        "encode", f"{web}/{path}", "-o", out, "--tokenizer", MISTRAL, code="fail", timeout=10
    )
    one_error(done, words)
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_from_a_web_server(web):
    file = store.open_file(f"{web}/in/a.jsonl")
    assert in_a_fork(lambda: file.read(5, 20)) == OBJECTS["in/a.jsonl"][5:25]


@pytest.mark.parametrize("path", ["", "/in/*.jsonl"])
def test_the_hub(web, out, tmp_path, path):
    env = {"HF_ENDPOINT": web, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
    url = "hf://datasets/owner/name" + path
    tool("encode", url, "-o", out, "--tokenizer", MISTRAL, env=env, timeout=60)
    assert documents(out) == expected(TEXTS)


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_other_clouds(web, out, set_environment, scheme):
    account = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    account |= {"gcs_base_url": web, "disable_oauth": True}
    set_environment(
        GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps(account),
        AZURE_STORAGE_ACCOUNT_NAME="test",
        AZURE_STORAGE_ACCOUNT_KEY="dGVzdA==",
        AZURE_STORAGE_ENDPOINT=web,
        AZURE_ALLOW_HTTP="true",
    )
    encode(f"{scheme}://data/in", out, tokenizer=MISTRAL)
    assert documents(out) == expected(TEXTS)
