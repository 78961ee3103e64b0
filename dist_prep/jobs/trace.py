"""From documents back to their text and their inputs: `show`, and `verify --source`."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from dist_prep.cluster.comm import Communicator, OneProcess
from dist_prep.cluster.phase import Phase, Tick, on_root
from dist_prep.encoders import sentences
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import TokenizerSource, open_tokenizer, read_tokenizer
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.formats.dataset import Dataset
from dist_prep.formats.manifest import InputFacts, read_run
from dist_prep.inputs.batch import NO_LIMIT, Batch
from dist_prep.inputs.catalog import Catalog, Kind
from dist_prep.inputs.chunks import Reading
from dist_prep.inputs.indexing import ensure_indexes
from dist_prep.inputs.survey import survey

SAMPLE = 1000
_STREAMS = 8  # compressed inputs that a rank reads through for its sample


def input_paths(dataset: Dataset, data_root: str | None) -> list[str]:
    """Each input's path: under `data_root`, or else where its run found it, if that is known."""
    names = dataset.input_names()
    roots = [os.path.dirname(dataset.prefix)]
    if dataset.origins():
        try:
            roots = [
                str(root or "")
                for root, count in read_run(dataset.prefix)["roots"]
                for _ in range(count)
            ]
        except (KeyError, TypeError, ValueError):
            roots = []
    if data_root or len(roots) != len(names):
        roots = [data_root or ""] * len(names)
    encoded = (os.fsdecode(name.encode("utf-8", "surrogateescape")) for name in names)
    return [os.path.join(root, name) for root, name in zip(roots, encoded, strict=True)]


def tokenizer_files(dataset: Dataset, given: str | None) -> TokenizerFiles:
    run, facts = read_run(dataset.prefix), dataset.manifest and dataset.manifest.tokenizer
    name = given or run.get("tokenizer")
    if not isinstance(name, str):
        raise UsageError(
            f"{dataset.prefix}: does not say where its tokenizer is. Pass --tokenizer."
        )
    options = {key: run.get(key) for key in ("preset", "merges", "lowercase")}
    try:
        files = read_tokenizer(TokenizerSource(name, **options))
    except DistPrepError as error:
        raise (
            error if given else DistPrepError(f"{error} If it has moved, pass --tokenizer.")
        ) from None
    if facts and facts.sha256 != files.sha256:
        raise DistPrepError(
            f"{name}: is not the tokenizer that made {dataset.prefix}. Pass --tokenizer."
        )
    return files


@dataclass(frozen=True)
class Shown:
    number: int
    origin: str | None  # FILE:LINE
    ids: list[int]
    text: str | None


def show(
    dataset: Dataset, numbers: list[int], files: TokenizerFiles | None, data_root: str | None
) -> Iterator[Shown]:
    tokenizer, paths = files and open_tokenizer(files, True), input_paths(dataset, data_root)
    for number in numbers:
        if not 0 <= number < dataset.size.documents:
            last = dataset.size.documents - 1
            raise UsageError(
                f"{dataset.prefix}: has no document {number}; they run from 0 to {last}."
            )
        ids, (item, line) = (
            dataset.document(number).tolist(),
            dataset.origins_of(number, number + 1)[0],
        )
        try:
            text = tokenizer.decode(ids) if tokenizer else None
        except Exception:
            raise DistPrepError(
                f"document {number} holds ids that the tokenizer lacks. Check --tokenizer, and "
                "run `dist-prep verify`."
            ) from None
        yield Shown(number, f"{paths[item]}:{line}" if dataset.origins() else None, ids, text)


def _at_lines(
    path: str, facts: InputFacts, reading: Reading, lines: list[int], tick: Tick
) -> Iterator[Batch]:
    """Batches that hold the records at these lines, and perhaps others."""
    if not os.path.isfile(path):
        raise DistPrepError(f"{path}: this input is gone. If it has moved, pass --data-root.")
    catalog = Catalog([(os.path.abspath(path), os.stat(path))])
    survey(OneProcess(), catalog)
    if (catalog[0].stamp.size, f"{catalog[0].stamp.sample:016x}") != (facts.size, facts.sample):
        raise DistPrepError(f"{path}: has changed since it was encoded.")
    ensure_indexes(OneProcess(), catalog, reading.index_dir)
    return reading.open(catalog[0]).near(lines, tick)


def verify_source(
    comm: Communicator,
    dataset: Dataset,
    tokenizer: str | None = None,
    data_root: str | None = None,
    index_dir: str | None = None,
) -> tuple[int, str]:
    """Encode a sample again on the reference. Returns (documents, library). Collective."""
    manifest = dataset.manifest
    if not manifest or not (facts := manifest.tokenizer) or not (options := manifest.options):
        raise UsageError(
            f"{dataset.prefix}: --source needs a dataset that `encode` wrote, or a merge of such "
            "with the same options."
        )
    files = on_root(comm, "source", lambda: tokenizer_files(dataset, tokenizer))
    paths = on_root(comm, "source", lambda: input_paths(dataset, data_root))
    checked, count = 0, min(SAMPLE, manifest.documents)
    with Phase(comm, "source") as phase:
        policy = Policy(False, False, None, facts.special_tokens, facts.template, "reference")
        encoder, reading = Encoder(files, policy), Reading((options.key,), NO_LIMIT, index_dir)
        split = options.sentences and sentences.splitter(
            sentences.read_model(options.sentences), options.keep_newlines
        )
        wanted: dict[int, dict[int, int]] = defaultdict(dict)
        for number in (n * (manifest.documents - 1) // max(count - 1, 1) for n in range(count)):
            item, line = dataset.origins_of(number, number + 1)[0].tolist()
            wanted[item][line] = number
        mine = sorted(wanted)[comm.rank :: comm.size]
        streams = [item for item in mine if Kind[manifest.inputs[item].format.upper()].is_stream]
        for item in sorted(set(mine) - set(streams[_STREAMS:])):
            left = wanted[item]
            for batch in _at_lines(
                paths[item], manifest.inputs[item], reading, sorted(left), phase.tick
            ):
                lines = batch.lines.tolist()
                if not left.keys() & lines:
                    continue
                for line, text in zip(lines, batch.columns(reading.keys)[0].texts, strict=True):
                    if (number := left.pop(line, -1)) >= 0:
                        ids = encoder.documents([split(text) if split else text], dataset.dtype)[
                            2
                        ].tolist()
                        ids = ids and [n for n in (facts.bos, *ids, facts.eod) if n is not None]
                        if ids != dataset.document(number).tolist():
                            raise DistPrepError(
                                f"document {number} is not what {encoder.engine} gives for "
                                f"{paths[item]}:{line}. Compare the library's version with the "
                                f"one in {dataset.prefix}.run.json, and encode again."
                            )
                        checked += 1
            if left:
                raise DistPrepError(f"{paths[item]}:{min(left)}: holds no record any more.")
    return int(comm.reduce([checked])[0]), encoder.engine
