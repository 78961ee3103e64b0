"""Jobs on a bucket that are cut off before each of their writes, or that race."""

import json
import os
from functools import partial
from itertools import count

import boto3
import pytest
from obstore.store import S3Store

from benchmarks.servers import BUCKET
from dist_prep import DistPrepError
from dist_prep.datasets.run import read_run
from dist_prep.storage import store, writing
from tests.helpers import MISTRAL, ROOT, faulty, numbered, sh, texts_of, tool, write
from tests.jobs.test_groups import contents, rows
from tests.sharding import files
from tests.team import Alone

JOBS = Alone()
FLAGS = ["--tokenizer", MISTRAL, "--on-error", "skip"]
WRITES = "put", "copy", "delete"


class Killed(BaseException):
    pass


def killed_before(write_number, job):
    """Whether `job` got as far as that write. As after SIGKILL, no later write arrives."""
    writes = count()

    def guarded(method):
        def call(*args, **options):
            if next(writes) >= write_number:
                raise Killed
            return method(*args, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in WRITES:
            patch.setattr(S3Store, name, guarded(getattr(S3Store, name)))
        try:
            job()
        except (Killed, DistPrepError):
            assert next(writes) > write_number
    return next(writes) > write_number


def texts_if_there(prefix):
    return texts_of(prefix) if store.find(prefix + ".json") else []


def test_at_no_write_does_an_old_holdout_stand_beside_a_new_training_set(bucket, here, monkeypatch):
    """What a reader finds before a write is what a kill there would leave."""
    source, prefix, looks = write("a.jsonl", numbered(40)), bucket / "out/web", []
    JOBS.encode(source, prefix, holdout=0.2)

    def shares():
        manifests = (writing.current(f"{prefix}{side}.json") for side in ("", "_valid"))
        return {json.loads(each)["options"]["holdout"] for each in manifests if each}

    def watched(method):
        return lambda *args, **more: (looks.append(shares()), method(*args, **more))[1]

    for name in WRITES:
        monkeypatch.setattr(S3Store, name, watched(getattr(S3Store, name)))
    JOBS.encode(source, prefix, holdout=0.5, overwrite=True)
    assert {0.2} in looks and {0.5} in looks and {0.2, 0.5} not in looks


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_overwrite_that_is_killed_before_each_write(bucket, here):
    source = write("a.jsonl", numbered(40))
    JOBS.encode(source, "local/web", holdout=0.5, shard_input="1M")
    for number in count():
        prefix = bucket / f"{number}/web"

        def overwrite(prefix=prefix):
            JOBS.encode(source, prefix, holdout=0.5, overwrite=True)

        JOBS.encode(source, prefix, holdout=0.2)
        if not killed_before(number, overwrite):
            break
        train, valid = texts_if_there(prefix), texts_if_there(prefix + "_valid")
        assert train and not set(train) & set(valid), number
        overwrite()
        assert files(bucket / str(number)) == files("local"), number
    assert number > 10


def test_the_loser_of_two_appends_changes_nothing(bucket, here, monkeypatch, tmp_path_factory):
    prefix, options = bucket / "out/web", {"append": True, "on_error": "skip"}
    for name in "old", "winner", "loser":
        write(f"{name}.jsonl", json.dumps({"text": name}) + "\nbroken\n")
    JOBS.encode("old.jsonl", prefix, **options)
    put, won = S3Store.put, {}

    other_host = {"TMPDIR": str(tmp_path_factory.mktemp("host"))}

    def overtaken(self, key, *args, **more):
        """The winner runs whole just before the loser writes its first file of a fixed name."""
        if "/web." in key and "/web.work/" not in key and not won:
            tool(
                "encode", "winner.jsonl", "-o", prefix, "--append", *FLAGS, cwd=".", env=other_host
            )
            won.update(skipped=store.read(prefix + ".skipped.jsonl"), run=read_run(prefix))
        return put(self, key, *args, **more)

    monkeypatch.setattr(S3Store, "put", overtaken)
    with pytest.raises(DistPrepError, match=r"web\.json: .*another job"):
        JOBS.encode("loser.jsonl", prefix, **options)
    assert texts_of(prefix) == ["old", "winner"] and b"winner" in won["skipped"]
    assert won == {"skipped": store.read(prefix + ".skipped.jsonl"), "run": read_run(prefix)}


@pytest.mark.slow
def test_a_killed_merge_is_finished_by_the_same_command(bucket, here):
    for name in "ab":
        JOBS.encode(write(f"{name}.jsonl", [name]), name)
    for number in count():
        prefix = bucket / f"{number}/web"
        if not killed_before(number, lambda prefix=prefix: JOBS.merge(["a", "b"], prefix)):
            break
        JOBS.merge(["a", "b"], prefix)
        assert texts_of(prefix) == ["a", "b"] and not store.children(prefix + ".work"), number
    assert number > 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llmc", "olmo"])
def test_a_killed_export_says_so_and_is_finished_by_the_same_command(bucket, here, kind):
    JOBS.encode(write("a.jsonl", numbered(100)), holdout=0.2)
    JOBS.export("out/web", kind, "x", shards=2)
    whole = files("x")
    for number in count():
        folder = bucket / f"{number}/x"

        def export(folder=folder):
            JOBS.export("out/web", kind, folder, shards=2)

        if not killed_before(number, export):
            break
        left = set(store.children(folder))
        assert not left or "_UNFINISHED" in left or left >= whole.keys() - {".dist_prep"}, number
        export()
        assert set(store.children(folder)) == whole.keys(), number
    assert number > 5


def test_a_killed_runs_holdout_goes_when_the_next_run_has_none(bucket, here):
    source, prefix = write("a.jsonl", numbered(40)), bucket / "out/web"
    for number in count():
        assert killed_before(number, lambda: JOBS.encode(source, prefix, holdout=0.5))
        if any("_valid-" in name for name in store.children(bucket / "out")):
            break
    JOBS.encode(source, prefix, overwrite=True)
    JOBS.encode(source, "local/web", shard_input="1M")
    assert files(bucket / "out") == files("local")


def test_a_killed_upload_is_removed(bucket, here, s3_port, monkeypatch):
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{s3_port}")
    source, prefix = write("a.jsonl", numbered(40)), bucket / "out/web"
    monkeypatch.setattr("dist_prep.storage.remote.PART_BYTES", 1)

    def open_uploads():
        key = prefix.split("/", 3)[3]
        return client.list_multipart_uploads(Bucket=BUCKET, Prefix=key).get("Uploads", [])

    def begin_and_die(self, key, *args, put=S3Store.put, **more):
        if key.endswith(".bin"):
            client.create_multipart_upload(Bucket=BUCKET, Key=key)
            raise Killed
        return put(self, key, *args, **more)

    with monkeypatch.context() as patch, pytest.raises((Killed, DistPrepError)):
        patch.setattr(S3Store, "put", begin_and_die)
        JOBS.encode(source, prefix)
    assert open_uploads()
    JOBS.encode(source, prefix)
    assert not open_uploads()


def test_two_killed_commits_leave_nothing_behind(here):
    job = ["encode", write("a.jsonl", ["one", "two"]), "-o", "web", "--tokenizer", MISTRAL]
    job += ["--shard-input", "1M"]
    for moment in "write_checked", "_follow":  # before its journal; and after its commit
        fault = {"at": f"dist_prep.output.commit_by_manifest:{moment}", "do": "kill one 0"}
        sh(*faulty(fault, *job), cwd=".", env={"PYTHONPATH": str(ROOT)}, code="fail")
    assert "already complete" in tool(*job, cwd=".").stdout
    assert not os.path.exists("web.work")


def test_an_append_to_partitions_that_is_killed(bucket, here):
    options = {"partition_by": "lang", "keep": "n", "near_dedup": 0.8}
    write("a.jsonl", rows(range(10), ["en"]))
    write("b.jsonl", rows(range(35, 41), ["en", "de"]))
    JOBS.encode(["a.jsonl", "b.jsonl"], "whole", **options)
    killed = []
    for number in 1, 12, 24, 36, 42, 48, 54:
        append = partial(JOBS.encode, "b.jsonl", bucket / f"{number}/web", append=True, **options)
        JOBS.encode("a.jsonl", bucket / f"{number}/web", **options)
        killed.append(killed_before(number, append))
        append()
        assert contents(bucket / f"{number}/web") == contents("whole"), number
    assert sum(killed) >= 4
