"""Kills, signals, full disks and changed minds. KILLS=100 runs the long version."""

import os
import random
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from dist_prep import DistPrepError, TokenDataset, encode, shuffle
from dist_prep.arrays import as_bytes
from dist_prep.encoders import spm
from dist_prep.inputs.chunks import ChunkReader
from dist_prep.jobs.encode.resume import parts
from dist_prep.output import work_folder
from dist_prep.storage.files import File
from tests.helpers import (
    MISTRAL,
    T5,
    documents,
    expected,
    faulty,
    finish,
    names,
    on_ranks,
    one_error,
    real_texts,
    sh,
    start,
    stored,
    tool,
    write_jsonl,
)
from tests.marks import seeds_for

CHUNK = "dist_prep.jobs.encode.resume.parts:Parts.commit"
# Where a kill lands: at some call of a function, or a random time after it.
MOMENTS = {
    "index": ("dist_prep.inputs.indexing:find_records", 2),
    "encode": (CHUNK, 3),
    "shuffle": ("dist_prep.cluster.items:Items.take", 8),
    "merge": ("dist_prep.cluster.shared:SharedWriter._put", 12),
    "rename": ("os:rename", 6),
}


@pytest.mark.parametrize("seed", seeds_for(MOMENTS, quick=(1, 2, 3)))  # 2 kills `shuffle`
def test_killed_at_a_random_moment(tmp_path, seed):
    rng, phase = random.Random(seed), list(MOMENTS)[seed % 5]
    source = write_jsonl(tmp_path / "in" / "data.jsonl", real_texts(1500))
    clean, out, first = tmp_path / "clean", tmp_path / "out", rng.randint(1, 4)
    flags = ["--memory", "1M", *rng.choice([[], ["--scratch", tmp_path / "scratch"]])]
    if phase != "encode" and seed % 3 == 2:
        shuffle(source, clean / "s.jsonl", index_dir=tmp_path)
        command, endings, name = ["shuffle", source, "-o", out / "s.jsonl", *flags], [""], "s.jsonl"
    else:
        mixed = phase == "shuffle" or rng.random() < 0.5
        encode(source, clean / "web", tokenizer=MISTRAL, shuffle=mixed, index_dir=tmp_path)
        flags += ["--merge", rng.choice(["parallel", "serial"]), *["--shuffle"] * mixed]
        command = ["encode", source, "-o", out / "web", "--tokenizer", MISTRAL, *flags]
        endings, name = [".bin", ".idx", ".json", ".src"], "web"
    at, calls = MOMENTS[phase]
    at = (
        "dist_prep.jobs.encode.chunks.encode_chunks:index_entries"
        if (phase, name) == ("index", "web")
        else at
    )
    calls = 3 if phase in ("merge", "rename") and name != "web" else calls
    alone = phase in ("merge", "rename")  # only rank 0 is sure to get there
    fault = {"at": at, "after": rng.randrange(calls), "rank": 0 if alone else rng.randrange(first)}
    fault["do"] = f"kill {rng.choice(['one', 'all'])} {0 if alone else rng.random() / 200}"
    sh(*faulty(fault, *command, ranks=first), code="fail")
    if (out / f"{name}.idx").exists():
        assert stored(out / name, endings) == stored(clean / name, endings)
    rerun = tool(*command, ranks=rng.choice([n for n in (1, 2, 3, 4) if n != first]))
    if name == "web" and phase in ("encode", "shuffle", "merge"):
        kept, chunks = map(int, (re.findall(r"kept (\d+) of (\d+)", rerun.stderr) or [(0, 1)])[0])
        # A merge in input order begins once the first two thirds of the chunks are done.
        before_merge = chunks if mixed or "serial" in flags else chunks // 2
        assert kept >= (fault["after"] if phase == "encode" else before_merge)
    assert stored(out / name, endings) == stored(clean / name, endings)
    assert names(out) == names(clean) and names(source.parent) == ["data.jsonl", "data.jsonl.idx"]
    assert not list(tmp_path.glob("scratch/*"))


@pytest.fixture
def interrupt(corpus, out, monkeypatch):
    """Runs encode in this process, and stops it when 6 of its 10 chunks are done."""

    def run(**options):
        commit, done = parts.Parts.commit, []

        def counted(*args):
            if len(done) == 6:
                raise KeyboardInterrupt
            done.append(commit(*args))

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(parts.Parts, "commit", counted)
            encode(corpus, out, **{"tokenizer": MISTRAL, **options})

    return run


@pytest.fixture
def kept(corpus, out, caplog):
    """Runs encode to its end. Returns how many chunks it kept."""

    def run(**options):
        with caplog.at_level("INFO"):
            encode(corpus, out, **{"tokenizer": MISTRAL, **options})
        assert not Path(f"{out}.work").exists()
        return int((re.findall(r"kept (\d+) of", caplog.text) or [0])[0])

    return run


def test_finished_chunks_are_kept(interrupt, kept, out):
    interrupt()
    assert kept() == 6 and documents(out) == expected(real_texts())


@pytest.mark.parametrize("place", [33, 45, 50, 9000, 150_000, "torn"])
def test_only_a_damaged_chunk_is_redone(interrupt, kept, out, place):
    interrupt()
    path = max(Path(f"{out}.work").glob("part-*"), key=os.path.getsize)  # of the first wave
    if place == "torn":
        os.truncate(path, path.stat().st_size * 11 // 12)
    else:
        File(path, "write").write(place, bytes([path.read_bytes()[place] ^ 1]))
    assert kept() == 5 and documents(out) == expected(real_texts())


@pytest.mark.parametrize("lost", [False, True])
def test_scratch(interrupt, kept, out, tmp_path, lost):
    interrupt(scratch=tmp_path / "scratch")
    if lost:
        shutil.rmtree(tmp_path / "scratch")
    assert kept(scratch=tmp_path / "other") == (0 if lost else 6)
    assert documents(out) == expected(real_texts()) and not list(tmp_path.glob("[so]*/dist-prep*"))


@pytest.mark.parametrize(
    "options", [{"tokenizer": T5}, {"bos": True}, {"shuffle": True}, {}], ids=str
)
def test_other_settings_or_library_never_reuse_parts(interrupt, kept, out, monkeypatch, options):
    interrupt(**options)
    if not options:
        monkeypatch.setattr(spm.sentencepiece, "__version__", "9.9")
    assert kept() == 0 and documents(out) == expected(real_texts())


def test_input_that_changes_between_runs_is_refused(interrupt, kept, corpus, out):
    interrupt()
    write_jsonl(corpus, real_texts()[::-1])
    with pytest.raises(DistPrepError, match="input has changed since the unfinished run"):
        kept()
    assert kept(overwrite=True) == 0 and documents(out) == expected(real_texts()[::-1])


def test_input_that_changes_during_a_run_is_refused(kept, corpus, monkeypatch):
    commit = parts.Parts.commit
    monkeypatch.setattr(parts.Parts, "commit", lambda *args: commit(*args) or corpus.touch())
    with pytest.raises(DistPrepError, match=r"corpus\.jsonl: changed while"):
        kept()


@pytest.mark.parametrize("remedy", ["skip", "mend"])
def test_after_a_bad_record(kept, corpus, remedy):
    corpus.write_bytes(corpus.read_bytes() + b"bad")
    with pytest.raises(DistPrepError, match="not JSON"):
        kept()
    if remedy == "mend":
        write_jsonl(corpus, real_texts())
    assert (kept(on_error="skip") > 6) if remedy == "skip" else (kept() == 0)


def test_a_complete_job_says_so(corpus, out):
    encode(corpus, out, tokenizer=MISTRAL)
    before = Path(f"{out}.bin").stat().st_mtime_ns
    assert (
        "already complete"
        in tool("encode", corpus, "-o", out, "--tokenizer", MISTRAL, ranks=3).stdout
    )
    assert Path(f"{out}.bin").stat().st_mtime_ns == before and len(names(out.parent)) == 5


@pytest.mark.parametrize(("number", "ranks"), [("SIGTERM", 2), ("SIGUSR1", 2), ("SIGINT", None)])
def test_signals_stop_it_with_75_and_a_second_job_is_refused(corpus, out, number, ranks):
    command = ["encode", corpus, "-o", out, "--tokenizer", MISTRAL]
    job = start(faulty({"at": CHUNK, "do": "2", "after": 1}, *command, ranks=ranks))
    while not list(out.parent.glob("web.work/part-*")) and job.poll() is None:
        time.sleep(0.05)
    with pytest.raises(DistPrepError, match="another job is writing"):
        encode(corpus, out, tokenizer=MISTRAL)
    for _ in range(2):  # as Slurm does
        job.send_signal(getattr(signal, number))
    one_error(finish(job, code=75), "stopped by a signal")
    assert "resuming: kept" in tool(*command).stderr
    assert documents(out) == expected(real_texts())


def test_a_signal_to_one_rank_of_a_shuffle_leaves_no_litter(corpus, tmp_path):
    fault = {"at": "dist_prep.cluster.items:Items.packet", "do": "SIGTERM", "rank": 1, "after": 3}
    command = ["shuffle", corpus, "-o", tmp_path / "s.jsonl", "--memory", "128K"]
    one_error(sh(*faulty(fault, *command, ranks=2), code=75), "stopped")
    assert names(tmp_path) == ["in"]


def test_a_failed_overwrite_keeps_the_earlier_output(corpus, out, monkeypatch):
    encode(corpus, out, tokenizer=MISTRAL, count=3)

    def full(fd):
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch, pytest.raises(DistPrepError, match=r"No space.*Make room"):
        patch.setattr(os, "fsync", full)
        encode(corpus, out, tokenizer=MISTRAL, overwrite=True)
    assert len(TokenDataset(out)) == 3


def test_checks_come_before_heavy_work(corpus, out, monkeypatch, caplog):
    with pytest.raises(DistPrepError, match="Not a directory"):
        encode(corpus, corpus / "web", tokenizer=MISTRAL)
    assert names(corpus.parent) == ["corpus.jsonl"]
    usage = shutil.disk_usage(corpus)._replace(free=1000)
    monkeypatch.setattr(work_folder.shutil, "disk_usage", lambda _: usage)
    encode(corpus, out, tokenizer=MISTRAL)
    assert "has 0.0 MB free, but this job may need" in caplog.text


def repair_the_last_of_20(comm, folder, options):
    """Returns the inputs that the second run read chunks of."""
    with pytest.raises(DistPrepError, match=r"19\.jsonl:61: not JSON"):
        encode(folder / "in", folder / "web", tokenizer=MISTRAL, comm=comm, **options)
    if comm.rank == 0:
        write_jsonl(folder / "in" / "19.jsonl", real_texts()[:70])
    read, seen = ChunkReader.read, set()
    ChunkReader.read = lambda *args: (seen.add(b.input.number) or b for b in read(*args))
    encode(folder / "in", folder / "web", tokenizer=MISTRAL, comm=comm, **options)
    return seen


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "holdout": 0.1}], ids=str)
def test_repairing_one_input_keeps_the_chunks_of_the_others(tmp_path, options):
    for n in range(20):
        path = write_jsonl(
            tmp_path / "in" / f"{n:02}.jsonl", real_texts(1500)[n * 60 : n * 60 + 60]
        )
    path.write_bytes(path.read_bytes() + b"{")
    assert on_ranks(1, repair_the_last_of_20, tmp_path, options) == [{19}]
    encode(tmp_path / "in", tmp_path / "clean", tokenizer=MISTRAL, **options)
    assert stored(tmp_path / "web") == stored(tmp_path / "clean")


def test_a_new_first_input_moves_no_finished_chunk(interrupt, corpus, out, caplog):
    interrupt(on_error="skip")
    (first := corpus.with_name("a.jsonl")).write_bytes(b"\n\nbad\n" + corpus.read_bytes())
    with caplog.at_level("INFO"):
        encode([first, corpus], out, tokenizer=MISTRAL, on_error="skip", overwrite=True)
    encode([first, corpus], f"{out}2", tokenizer=MISTRAL, on_error="skip")
    assert "kept 6 of 20" in caplog.text and stored(out) == stored(f"{out}2")


def test_a_mistyped_flag_costs_no_work(interrupt, kept, out, caplog):
    interrupt()
    interrupt(bos=True)
    assert "the BOS id was not set, and is 1" in caplog.text
    assert kept() == 6 and documents(out) == expected(real_texts())


@pytest.mark.parametrize("change", [(b"corpus", b"corpse"), (b"[", b"[7, "), (b"{", b"")])
def test_a_damaged_note_blocks_nothing(interrupt, kept, out, change):
    interrupt()
    note = next(Path(f"{out}.work").glob("job-*"))
    note.write_bytes(note.read_bytes().replace(*change))
    assert kept() == 6


@pytest.mark.parametrize(
    "ending", ["web.idx", "web.src", "s.jsonl", "s.jsonl.idx", "skipped.jsonl"]
)
def test_a_lost_write_to_any_file_is_noticed(corpus, out, monkeypatch, ending):
    corpus.write_bytes(corpus.read_bytes() + b"bad")
    write = File.write_behind

    def lossy(file, offset, data):
        lost = "/tmp-" in file.path and file.path.endswith(ending)
        return write(file, offset, bytes(len(as_bytes(data))) if lost else data)

    monkeypatch.setattr(File, "write_behind", lossy)
    with pytest.raises(DistPrepError, match="loses writes"):
        if ending.startswith("s.jsonl"):
            shuffle(corpus, out.with_name("s.jsonl"))
        else:
            encode(corpus, out, tokenizer=MISTRAL, on_error="skip")
    assert names(out.parent) in ([], ["web.work"])


@pytest.mark.parametrize("count", [sys.maxsize, 1 << 70])
def test_a_huge_count_means_all(corpus, out, count):
    encode(corpus, out, tokenizer=MISTRAL, count=count)
    assert len(TokenDataset(out)) == 400
