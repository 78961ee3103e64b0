"""Whether an input is one that a finished dataset was made from.

The same path, size, mtime and sampled hash are taken as proof. If the path or the mtime differs,
the file is read again and its checksum decides. Where no checksum was recorded, only the user can
say, with `--assume unchanged`. Its name must also give it the same format, and its folders the
same fields.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase, on_root
from dist_prep.datasets.input_records import InputRecord
from dist_prep.datasets.run import read_run
from dist_prep.errors import DistPrepError
from dist_prep.inputs.catalog import Catalog
from dist_prep.inputs.chunks import ChunkReader, chunks_of
from dist_prep.inputs.fields import partition_of
from dist_prep.inputs.jsonl_index import is_hashed_whole
from dist_prep.inputs.readers import Reading
from dist_prep.jobs.encode.prepare.setup import Setup


class Contents(NamedTuple):
    """What reading tells of an input, or of a part of it. The parts add up by XOR."""

    checksum: int = 0
    opening: int = 0  # the hash of its first record


def added_up(parts: Iterable[tuple[int, Contents]]) -> dict[int, Contents]:
    """The contents of each input, from those of its parts. Inputs are given by their numbers."""
    found = defaultdict[int, Contents](Contents)
    for number, part in parts:
        so_far = found[number]
        found[number] = Contents(so_far.checksum ^ part.checksum, so_far.opening ^ part.opening)
    return dict(found)


def from_all_ranks(
    comm: Communicator, parts: Iterable[tuple[int, Contents]]
) -> dict[int, Contents]:
    """Only rank 0 gets the result. Collective."""
    return added_up(part for some in comm.gather(added_up(parts)) for part in some.items())


def input_records(setup: Setup, contents: Mapping[int, Contents]) -> list[InputRecord]:
    """What this run records of its inputs. `contents` lacks those that it did not read whole."""
    catalog, records = setup.catalog, []
    root = None if setup.settings.from_stdin else catalog.root
    for number, (facts, mtime) in enumerate(
        zip(catalog.facts(), catalog.mtimes.tolist(), strict=True)
    ):
        if found := contents.get(number):
            opening = f"{found.opening:x}" if found.opening else None
            records.append(InputRecord(facts, root, mtime, f"{found.checksum:08x}", opening))
        else:
            records.append(InputRecord(facts, root, mtime))
    return records


def _checksums(comm: Communicator, setup: Setup, catalog: Catalog) -> list[str]:
    """Collective."""
    chunks, mine = chunks_of(catalog, catalog.sizes), []
    reader = ChunkReader(catalog, chunks, setup.reading, {})
    with Phase(comm, "compare inputs", int(catalog.sizes.sum())) as phase:
        for chunk in chunks.deal(chunks.everything, comm.rank, comm.size):
            number = int(chunks.input_of(chunk))
            mine.append((number, Contents(reader.checksum(int(chunk), phase.tick))))
            phase.tick(int(chunks.sizes[number] // chunks.counts[number]))
    found = comm.broadcast(from_all_ranks(comm, mine))
    return [f"{found[number].checksum:08x}" for number in range(len(catalog))]


def _needs_the_users_word(path: str, old: InputRecord) -> DistPrepError:
    doubt = "has another mtime than when" if path == old.path else f"may be {old.path}, from which"
    return DistPrepError(
        f"{path}: {doubt} the dataset was made, and the dataset records no checksum that could "
        "tell whether it has changed. If it has not, pass --assume unchanged; or else encode "
        "everything again with --overwrite."
    )


def _folder_fields(path: str, texts: tuple[str, ...], reading: Reading) -> str:
    fields = partition_of(path, texts).items()
    return json.dumps({name: value for name, value in fields if reading.sees(name)})


def changes_by_name(setup: Setup, pairs: Iterable[tuple[InputRecord, str]]) -> Iterator[str]:
    """For old inputs with their paths of today: what those paths change about their records."""
    texts_then, reading = read_run(setup.settings.holder).hive_texts, setup.reading
    for old, path in pairs:
        then = _folder_fields(old.recorded_path, texts_then, reading)
        if then != (now := _folder_fields(path, reading.hive_texts, reading)):
            yield f"the folders of {path} gave it the fields {then}, and now give {now}"


def changed_inputs(comm: Communicator, setup: Setup, pairs: Mapping[int, InputRecord]) -> list[int]:
    """Those inputs, by number, that differ from the records that they are paired with. Collective.

    Each pair must agree in size and sampled hash already.
    """
    catalog = setup.catalog

    def to_read() -> list[int]:
        doubtful = []
        for number, old in pairs.items():
            item = catalog[number]
            if (item.path, item.stamp.mtime_ns) == (old.path, old.mtime_ns):
                continue
            if is_hashed_whole(item.stamp.size):
                continue
            if old.checksum:
                doubtful.append(number)
            elif setup.settings.options.assume != "unchanged":
                raise _needs_the_users_word(item.path, old)
        return doubtful

    renamed = [n for n, old in pairs.items() if catalog[n].format.name != old.facts.format]
    if renamed or not (numbers := on_root(comm, "prepare", to_read)):
        return renamed
    now = _checksums(comm, setup, catalog.only(numbers))
    return [n for n, checksum in zip(numbers, now, strict=True) if checksum != pairs[n].checksum]
