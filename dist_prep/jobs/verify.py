"""The verify job: a dataset's structure, id range and checksums."""

from collections.abc import Sequence

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.errors import FormatError, damaged
from dist_prep.formats import origins
from dist_prep.formats.dataset import SLAB_DOCUMENTS, Dataset, overlaps
from dist_prep.formats.origins import BLOCK, ORIGIN, Region
from dist_prep.formats.shard_files import TOKENS
from dist_prep.storage import store

_LISTED = 5  # damaged stretches named in the message


def _documents(dataset: Dataset, region: Region, start: int, stop: int) -> str:
    """Which documents bytes `start` to `stop` of a region belong to."""
    if region.file is None:
        return f"documents {start // ORIGIN.itemsize} to {(stop - 1) // ORIGIN.itemsize}"
    first, last = region.file.documents(dataset.pair(region.shard), start, stop)
    base = dataset.document_edges[region.shard]
    return f"documents {base + first} to {base + last}"


def _check_ids(dataset: Dataset, region: Region, block: int, data: memoryview) -> None:
    tokens = np.frombuffer(data, dataset.dtype)
    facts = dataset.manifest and dataset.manifest.tokenizer
    limit = facts.vocab_size if facts else 1 << 63
    if (facts and tokens.max() >= limit) or (dataset.dtype.kind == "i" and tokens.min() < 0):
        at = int(((tokens < 0) | (tokens.astype(np.uint64) >= limit)).argmax())
        token = dataset.token_edges[region.shard] + block * BLOCK // tokens.itemsize + at
        raise damaged(
            region.path,
            f"document {dataset.document_at(token)} holds the id {tokens[at]}, which no token has",
        )


def check_blocks(comm: Communicator, datasets: Sequence[Dataset], *, ids: bool) -> None:
    """Read every block; compare it with `.src`, and its file with the manifest. Collective."""
    regions = [each.regions()[: None if each.manifest else 1] for each in datasets]
    firsts, bounds = [0], [0]
    for some in regions:
        firsts.append(firsts[-1] + len(some))
        bounds.append(bounds[-1] + some[-1].blocks.stop)
    sums, bad = [0] * firsts[-1], list[tuple[int, int, int]]()
    with Phase(comm, "verify", sum(region.size for some in regions for region in some)) as phase:
        mine = comm.share(bounds[-1])
        for number, start, stop in overlaps(bounds, mine.start, mine.stop):
            dataset = datasets[number]
            stored = dataset.origins()
            if dataset.manifest and not stored:
                raise damaged(
                    dataset.prefix, "its .src file, which holds the checksums, is missing"
                )
            for region, block, data in origins.read_blocks(regions[number], range(start, stop)):
                found = origins.checksum(data, block) if stored else 0
                sums[firsts[number] + region] += found
                if stored and found != stored.checksum(regions[number][region].first + block):
                    bad += [(number, region, block)] * (len(bad) < 1000)
                elif ids and regions[number][region].file is TOKENS:
                    _check_ids(dataset, regions[number][region], block, data)
                phase.tick(len(data))
    totals, everywhere = comm.add_up(sums), comm.gather(bad)
    with phase:
        for number, dataset in enumerate(datasets if comm.rank == 0 else ()):
            blocks = sorted(
                found[1:] for some in everywhere for found in some if found[0] == number
            )
            _judge(dataset, totals[firsts[number] : firsts[number + 1]], blocks)


def _judge(dataset: Dataset, totals: list[int], blocks: list[tuple[int, int]]) -> None:
    """The data, `.src` and the manifest are three witnesses: blame the one that disagrees."""
    if not (manifest := dataset.manifest):
        return
    regions, prefix = dataset.regions(), dataset.prefix
    listed = [manifest.shards[r.shard].checksum(r.file.name) for r in regions if r.file]
    wrong = [
        f"{a:016x}" != b for a, b in zip(totals, [*listed, manifest.origins_checksum], strict=True)
    ]
    if not blocks and any(wrong):
        raise damaged(prefix + ".json", "its checksums are not the data's; is it from another run?")
    if (
        blocks
        and not any(wrong[:-1])
        and any(region < len(listed) or not wrong[-1] for region, _ in blocks)
    ):
        raise damaged(prefix + ".src", "its checksums are not the data's; is it from another run?")
    stretches: list[list[int]] = []
    for region, block in blocks:
        if stretches and stretches[-1][::2] == [region, block]:
            stretches[-1][2] += 1
        else:
            stretches.append([region, block, block + 1])
    places = []
    for region, start, stop in stretches[:_LISTED]:
        span = start * BLOCK, min(stop * BLOCK, regions[region].size)
        places.append(f"{regions[region].path}, {_documents(dataset, regions[region], *span)}")
    if places:
        more = f"; and {len(stretches) - _LISTED} or more other places" * (len(stretches) > _LISTED)
        raise FormatError(
            f"damaged, or from another run: {'; '.join(places)}{more}. Restore it from a copy, "
            "or make it again."
        )


def run_verify(comm: Communicator, dataset: Dataset) -> None:
    """Raises at any damage. Collective."""
    phase, regions = Phase(comm, "verify"), dataset.regions()
    with phase:
        for shard in comm.share(len(dataset.shards)):
            dataset.pair(shard)
        for region in regions[comm.rank :: comm.size] if dataset.manifest else ():
            if region.file and (size := store.stat(region.path).size) != region.size:
                raise damaged(region.path, f"it has {size} bytes, not {region.size}")
    check_blocks(comm, [dataset], ids=True)
    with phase:
        mine = comm.share(dataset.size.documents)
        for start in mine[::SLAB_DOCUMENTS]:
            dataset.bounds(start, stop := min(start + SLAB_DOCUMENTS, mine.stop))
            dataset.origins_of(start, stop)
            phase.tick()
        dataset.check_counts()
