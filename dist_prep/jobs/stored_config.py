"""The job that makes a dataset again, from what the dataset records."""

import os
import re
from typing import Any

import tomli_w

from dist_prep.errors import DistPrepError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import Manifest, read_run
from dist_prep.formats.moving import mover
from dist_prep.formats.partitioned import folder_of_partition, is_partition
from dist_prep.formats.partitions import DATA
from dist_prep.jobs.config import keywords_of, with_paths
from dist_prep.jobs.encode.settings import prefixes_for
from dist_prep.options import Options

_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _from_manifest(dataset: Dataset, manifest: Manifest, run: dict[str, Any]) -> dict[str, Any]:
    """For a dataset whose run recorded no job. It is that of the dataset's own key."""
    facts, options = manifest.tokenizer, manifest.made_with
    is_merged = bool(run) and "engine" not in run
    if is_merged or not facts or not options or facts.template or options.partitions > 1:
        raise DistPrepError(
            f"{dataset.prefix}: was not made by one job of `encode`, so no file makes it again. "
            "`dist-prep info` shows what it records."
        )
    found = {"inputs": dataset.input_paths(None), **keywords_of(options), "dtype": manifest.dtype}
    found |= {"bos": facts.bos is not None, "special_tokens": facts.special_tokens}
    if options.map_hash:
        found["map"] = ""
    return found | ({"no_eod": True} if facts.eod is None else {})


def _output(prefix: str, manifest: Manifest, keywords: dict[str, Any]) -> str:
    """What -o was."""
    if is_partition(manifest) and os.path.basename(prefix).startswith(DATA):
        return folder_of_partition(prefix)
    naming = {name: keywords.get(name) for name in ("key", "chosen", "rejected")}
    suffix = prefixes_for("", Options.of(**naming)).get((manifest.options or {})["key"], "")
    return prefix.removesuffix("_valid" if manifest.is_held_out else "").removesuffix(suffix)


def _escaped(toml: str, prefix: str) -> str:
    """Characters that could steer a terminal stand only inside strings, where TOML has escapes."""
    if line := re.search(".*[\ud800-\udfff].*", toml):
        raise DistPrepError(
            f"{prefix}: its job has a name that is not UTF-8, which TOML cannot hold: "
            f"{line[0].strip()!a:.200}. `dist-prep info --json` prints the options as they are."
        )
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", toml)


def config_of(dataset: Dataset) -> str:
    """As TOML. Its paths are absolute, so that the file works wherever it is put."""
    run, manifest = read_run(dataset.prefix), dataset.manifest
    if not manifest:
        raise DistPrepError(f"{dataset.prefix}: has no manifest, so its job is not known.")
    moved = mover(run, dataset.prefix)

    def now(path: str) -> str:
        """A glob follows its fixed folder, and a prefix its manifest."""
        folder = os.path.dirname(fixed := re.split(r"[*?\[]", path)[0])
        if fixed != path and moved(path) == path:
            return moved(folder) + path[len(folder) :]
        return moved(path) if moved(path) != path else moved(path, ".json")

    keywords = (
        with_paths(run["config"], now)
        if "config" in run
        else _from_manifest(dataset, manifest, run)
    )
    output = _output(dataset.prefix, manifest, keywords)
    name, version = os.path.basename(output), run.get("dist_prep")
    notes = [f"The job that made {name!a}, with dist_prep {version!a}."]
    if manifest.generations:
        keywords["inputs"] = dataset.input_paths(None)
        notes.append("It was appended to. One run places the documents otherwise.")
        if manifest.sketches:
            notes.append("Of some near-copies, one run may also keep other ones.")
    if keywords.get("map") == "":
        notes.append("Its map function's file is not known. Fill in map as FILE.py:FUNCTION.")
    if run.get("preset"):
        keywords.setdefault("tiktoken_preset", run["preset"])
    first = {
        "inputs": keywords["inputs"],
        "output": output,
        "tokenizer": run.get("tokenizer") or "",
    }
    comments = "".join(f"# {note}\n" for note in notes)
    return comments + _escaped(tomli_w.dumps(first | keywords).rstrip(), dataset.prefix)
