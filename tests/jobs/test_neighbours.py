"""A job removes or replaces only what our own records say that we wrote."""

import os
import random
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest

from dist_prep import PackedDatasetBuilder
from dist_prep.loader import Checkpoints, Loader
from tests.helpers import (
    MISTRAL,
    ROOT,
    SMOLLM2,
    faulty,
    numbered,
    real_texts,
    refusal,
    sh,
    texts_of,
    tool,
    write,
)
from tests.team import Alone

NO_RECORD = "no record of writing it"


def test_a_dataset_named_with_dates_is_no_stray_shard(ranks):
    ranks.encode(write("b.jsonl", ["b"]), "web-20240101-20240131")
    ranks.encode(write("a.jsonl", ["a"]), "web", shard_input="1M")
    ranks.merge(["web-20240101-20240131"], "web", overwrite=True)
    assert texts_of("web-20240101-20240131") == texts_of("web") == ["b"]


def test_an_append_stops_at_a_dataset_named_like_its_first_shard(ranks):
    ranks.encode(write("b.jsonl", ["b"]), "web-00000")
    ranks.encode(write("a.jsonl", ["a"]), "web")
    with refusal("web-00000", NO_RECORD):
        ranks.encode(["a.jsonl", "b.jsonl"], "web", append=True)
    assert (texts_of("web-00000"), texts_of("web")) == (["b"], ["a"])


def test_a_users_own_work_folder_is_shared_and_not_emptied(ranks):
    mine = ["notes.txt", "web.work/ready-x/notes.txt", "web.work/tmp-a/b", "web.work/job.json"]
    paths = [write(name, name) for name in [*mine, "web.work/lock"]]
    ranks.encode(write("web.work/part-0.jsonl", ["a"]), "web")
    assert [path.read_text() for path in paths] == list(map(str, paths))
    assert len(os.listdir("web.work")) == 5 and texts_of("web") == ["a"]


def test_no_output_falls_on_a_file_that_the_job_reads(ranks):
    shutil.copy(SMOLLM2 / "tokenizer.json", "m.json")
    with refusal("m.json", NO_RECORD):
        ranks.encode(
            write("a.jsonl", numbered(40)), "m", tokenizer="m.json", no_eod=True, overwrite=True
        )
    assert Path("m.json").read_bytes() == (SMOLLM2 / "tokenizer.json").read_bytes()
    ranks.encode("a.jsonl", "web", holdout=0.3)
    with refusal("web_valid.idx", "would overwrite this input"):
        ranks.merge(["web_valid"], "web", overwrite=True)
    ranks.shuffle("a.jsonl", "s.jsonl")
    os.symlink("s.jsonl", "link.jsonl")
    with refusal("link.jsonl", "would overwrite this input"):
        ranks.shuffle("link.jsonl", "s.jsonl", overwrite=True)


@pytest.mark.parametrize("name", ["web.bin", "web.idx", "web.skipped.jsonl", "web.run.json"])
def test_overwrite_does_not_reach_another_tools_file(ranks, name):
    write(name, "{}")
    with refusal(name, NO_RECORD):
        ranks.encode(write("a.jsonl", ["a"]), "web", overwrite=True)
    with refusal(name, NO_RECORD):
        ranks.shuffle("a.jsonl", name.replace(".idx", ""), overwrite=True)
    assert Path(name).read_text() == "{}"


def test_a_dataset_is_not_replaced_under_megatrons_cache(ranks):
    ranks.encode(write("a.jsonl", numbered(50)))
    write("out/web/cache/GPTDataset_indices/0123-GPTDataset-train-sample_index.npy", "old")
    assert ranks.encode("a.jsonl").already_complete
    with refusal("Remove the folder", "out/web/cache"):
        ranks.encode("a.jsonl", shuffle=True, overwrite=True)
    shutil.rmtree("out/web/cache")
    ranks.encode("a.jsonl", shuffle=True, overwrite=True)
    assert texts_of() != numbered(50)


def test_another_tools_lit_chunks_are_kept(here):
    def build():
        options = {"vocab_size": 9, "eod_id": 0, "format": "lit", "chunk_size": 4}
        with PackedDatasetBuilder("x", **options, overwrite=True) as builder:
            builder.add([1, 2, 3, 4, 5])

    theirs = write("x_0000000001.bin", "theirs")
    with refusal(theirs.name, NO_RECORD):
        build()
    theirs = theirs.rename("x_0000000007.bin")
    build()
    build()
    assert theirs.read_text() == "theirs"


def test_checkpoints_remove_only_their_own_files(here):
    model = write("run/step-00000001-on-1/model.pt", "weights")
    loader = Loader([list(range(99))], seq_len=4, batch_size=1, tensors="numpy")
    list(islice(Checkpoints(loader, "run", every=1, keep=1), 4))
    assert os.listdir(model.parent) == ["model.pt"] and len(os.listdir("run")) == 2


def test_a_plot_replaces_only_a_plot(here):
    Alone().encode(write("a.jsonl", ["a"]))
    for _ in range(2):
        tool("info", "out/web", "--plot", "p.png", cwd=here)
    write("p.png", "a photo")
    assert "no plot of ours" in tool("info", "out/web", "--plot", "p.png", cwd=here, code=2).stderr


SUFFIXES = ("-00070", "-00000-0123abcd", "-20240101-20240131")
LIKE_OURS = [
    *(f"x{suffix}.{ending}" for suffix in SUFFIXES for ending in ("bin", "idx", "src", "mask")),
    *("x_valid-00001-0123abcd.idx", "x_valid.hash", "x.json.0123abcd.partial", "x_0000000009.bin"),
    *(
        f"x.work/{name}"
        for name in ("lock", "lock-posix", "job.json", "unfinished", "part-0.jsonl")
    ),
    *(f"x.work/{name}-0123456789ab/x.bin" for name in ("tmp", "ready")),
    *(f"x.work/{name}-{'0' * 32}-0123abcd" for name in ("shard", "claim", "reads")),
    "x.work/part-0123456789ab-00000-abcdef",
    "x_valid/notes.txt",
]
# A job may need one of these names, and then it has to stop.
IN_THE_WAY = ["x.bin", "x.idx", "x.skipped.jsonl", "x-00000.bin", "x_valid.bin", "x/a.bin", "x"]
ENCODE = ["encode", "in", "--tokenizer", MISTRAL, "--on-error", "skip", "--holdout", 0.2]
# Each job's command, and the command whose output it replaces or extends.
JOBS = {
    "encode": ([*ENCODE, "--overwrite"], [*ENCODE, "--shard-size", "16K"]),
    "shards": ([*ENCODE, "--shard-input", "32K", "--overwrite"], ENCODE),
    "append": ([*ENCODE, "--append"], [*ENCODE, "--exclude", "b.jsonl"]),
    "merge": (["merge", "a", "--shard-size", "16K", "--overwrite"], ["merge", "a"]),
    "shuffle": (["shuffle", "in", "--seed", 1, "--overwrite"], ["shuffle", "in"]),
    "export": (
        ["export", "a", "--format", "llmc", "--overwrite"],
        ["export", "a", "--format", "lit"],
    ),
}
ROUNDS = int(os.environ.get("KILLS", len(JOBS)))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_foreign_files_outlive_every_job_and_kill(here, seed):
    rng, (command, before) = random.Random(seed), list(JOBS.values())[seed % len(JOBS)]
    where, planted = {"cwd": here, "env": {"PYTHONPATH": str(ROOT)}}, {}

    def plant(names):
        for name in names:
            path = here / "out" / name
            with suppress(OSError):  # its folder's name may be a file's
                if not os.path.lexists(path):
                    planted[path] = write(path, f"{name} {rng.random()}").read_bytes()

    def run(words, code=0):
        done = sh(*words, "-o", "out/x", "-j", 1, code=code, **where)
        assert {path: path.read_bytes() for path in planted} == planted
        assert "Traceback" not in done.stderr
        return done

    write("in/a.jsonl", [*real_texts(60), {"other": 1}])
    write("in/b.jsonl", real_texts(61))
    Alone().encode("in", "a", on_error="skip")
    plant(LIKE_OURS)
    run(faulty([], *before))
    # Every job renames at least three times: in trying the folder, and twice to publish.
    fault = {"at": "os:rename", "do": "kill one 0", "after": rng.randrange(1, 3)}
    assert run(faulty(fault, *command), code="fail").returncode == -9
    ours_alone = set(planted)
    plant(rng.sample(IN_THE_WAY, 3))
    if (done := run(faulty([], *command), code=None)).returncode:
        assert "no record of" in done.stderr or "is a folder" in done.stderr
        for path in planted.keys() - ours_alone:
            path.unlink()
            del planted[path]
            with suppress(OSError):
                path.parent.rmdir()
        run(faulty([], *command))
