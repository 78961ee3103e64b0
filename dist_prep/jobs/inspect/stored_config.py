"""The job that makes a dataset again, from what the dataset records."""

import os
import re
import unicodedata
from contextlib import suppress

import tomli_w

from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.group.opening import member_of, open_group
from dist_prep.datasets.job_file import keywords_of
from dist_prep.errors import DistPrepError

_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _escape(code: int) -> str:
    return f"\\u{code:04x}" if code >> 16 == 0 else f"\\U{code:08x}"


def _escaped(toml: str, prefix: str) -> str:
    """Characters that could steer a terminal stand only inside strings, where TOML has escapes."""
    if line := re.search(".*[\ud800-\udfff].*", toml):
        raise DistPrepError(
            f"{prefix}: its job has a name that is not UTF-8, which TOML cannot hold: "
            f"{line[0].strip()!a:.200}. `dist-prep info --json` prints the options as they are."
        )
    # `read_toml` takes an accent that stands apart from its letter only as an escape.
    unsafe = _UNSAFE if unicodedata.is_normalized("NFC", toml) else re.compile("[^\n -~]")
    return unsafe.sub(lambda found: _escape(ord(found[0])), toml)


def _refuse_if_its_parent_lags(dataset: Dataset) -> None:
    """A child's job reads only its parent, so it would lose what was appended to the child."""
    parent, held = dataset.parents[0].output, set[tuple[int, str]]()
    with suppress(DistPrepError):
        records = open_group(parent).members[0].dataset.input_records()
        held = {(each.facts.size, each.facts.sample) for each in records}
    for each in (record.facts for record in dataset.input_records()):
        if (each.size, each.sample) not in held:
            raise DistPrepError(
                f"{dataset.prefix}: was appended to, and its job would lose documents, since "
                f"{parent} lacks {each.name}. Append to that dataset too."
            )


def config_of(dataset: Dataset) -> str:
    """As TOML. Its paths are absolute, so that the file works wherever it is put."""
    job, manifest = dataset.job, dataset.manifest
    if not manifest:
        raise DistPrepError(f"{dataset.prefix}: has no manifest, so its job is not known.")
    is_merged = dataset.run.dist_prep and not dataset.run.engine
    if (
        not job
        or is_merged
        or job.tokenizer_facts.template
        or job.options.partitions > 1
        or job.options.keep_empty
    ):
        raise DistPrepError(
            f"{dataset.prefix}: was not made by one job of `encode`, so no file makes it again. "
            "`dist-prep info` shows what it records."
        )
    output, keywords = member_of(dataset).output, keywords_of(job.options)
    notes = [
        f"The job that made {os.path.basename(output)!a}, with dist_prep {dataset.run.dist_prep!a}."
    ]
    if manifest.generations:
        if dataset.parents:
            _refuse_if_its_parent_lags(dataset)
        notes.append("It was appended to. One run places the documents otherwise.")
        if manifest.sketches:
            notes.append("Of some near-copies, one run may also keep other ones.")
    if keywords.get("map") == "":
        notes.append("Its map function's file is not known. Fill in map as FILE.py:FUNCTION.")
    if job.tokenizer.preset:
        keywords.setdefault("tiktoken_preset", job.tokenizer.preset)
    inputs = (
        job.inputs
        if job.inputs and (dataset.parents or not manifest.generations)
        else dataset.input_paths(None)
    )
    first = {"inputs": inputs, "output": output, "tokenizer": job.tokenizer.name}
    comments = "".join(f"# {note}\n" for note in notes)
    return comments + _escaped(tomli_w.dumps(first | keywords).rstrip(), dataset.prefix)
