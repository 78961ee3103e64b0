"""The verify job: a dataset's structure, id range and checksums. Other jobs check a part."""

from bisect import bisect_right
from collections.abc import Container, Sequence
from functools import cache

import numpy as np

from dist_prep.cluster.comm import Communicator
from dist_prep.cluster.phase import Phase
from dist_prep.columns.documents import Extent
from dist_prep.columns.ragged import edges, steps
from dist_prep.datasets import origins
from dist_prep.datasets.dataset import DOCUMENTS_AT_ONCE, Dataset, overlaps
from dist_prep.datasets.origins import BLOCK, ORIGIN, Region
from dist_prep.datasets.shard_files import FIELD_ENDS, FIELDS, MASK, TOKENS, ShardFile
from dist_prep.datasets.skip_list_check import check_skip_list
from dist_prep.errors import FormatError, damaged
from dist_prep.storage import store

_LISTED = 5  # damaged stretches named in the message
_NOT_THE_MANIFESTS = "its checksum is not the manifest's"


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


def check_files(
    comm: Communicator, datasets: Sequence[Dataset], files: Container[ShardFile | None]
) -> None:
    """Compare some files with the manifests. None stands for the origins. Collective."""
    wanted = [
        (dataset.checksum_of(region, src), region)
        for dataset in datasets
        for src in (dataset.source_files if dataset.origins() else ())
        for region in dataset.regions(src)
        if region.file in files
    ]
    bounds = edges([len(region.blocks) for _, region in wanted]).tolist()
    sums, mine = [0] * len(wanted), comm.share(bounds[-1])
    with Phase(comm, "verify", sum(region.size for _, region in wanted)) as phase:
        for number, start, stop in overlaps(bounds, mine.start, mine.stop):
            region = wanted[number][1]
            for _, block, data in origins.read_blocks([region], region.blocks[start:stop]):
                sums[number] += origins.checksum(data, block)
                phase.tick(len(data))
    totals = comm.add_up(sums) if sums else []
    with phase:
        for (checksum, region), total in zip(wanted, totals, strict=True):
            if comm.rank == 0 and f"{total:016x}" != checksum:
                raise damaged(region.path, _NOT_THE_MANIFESTS)


class DocumentCheck:
    """Checks what `show` and `find` print of single documents, and reads little more than that."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._regions = dataset, cache(dataset.regions)
        self._check_block, self._check_whole = cache(self._block), cache(self._whole)

    def _block(self, src: int, region: Region, block: int) -> None:
        stored = self._dataset.origins(src)
        assert stored
        for _, _, data in origins.read_blocks([region], region.blocks[block : block + 1]):
            if origins.checksum(data, block) != stored.checksum(region.first + block):
                source = self._dataset.source_of(src)[0]
                raise damaged(region.path, f"a block's checksum is not the one in {source}")

    def _whole(self, src: int, region: Region) -> None:
        blocks = origins.read_blocks([region], region.blocks)
        total = sum(origins.checksum(data, block) for _, block, data in blocks) % 2**64
        if f"{total:016x}" != self._dataset.checksum_of(region, src):
            raise damaged(region.path, _NOT_THE_MANIFESTS)

    def __call__(self, document: int) -> None:
        dataset = self._dataset
        shard = bisect_right(dataset.document_edges, document) - 1
        src = bisect_right(dataset.source_edges, shard) - 1
        if not dataset.origins(src):
            return
        first, stop = (at - dataset.token_edges[shard] for at in dataset.span(document))
        origin = document - dataset.document_edges[dataset.source_edges[src]]
        spans: dict[ShardFile | None, list[int]] = {
            file: [file.size(Extent(tokens=at), dataset.dtype) for at in (first, stop)]
            for file in (TOKENS, MASK)
        }
        spans[None] = [origin * ORIGIN.itemsize, (origin + 1) * ORIGIN.itemsize]
        for region in self._regions(src):
            if region.file and region.shard != shard:
                continue
            if region.file in (FIELDS, FIELD_ENDS):  # these have no checksums for their blocks
                self._check_whole(src, region)
            elif region.file in spans:
                start, end = spans[region.file]
                for block in range(start // BLOCK, -(-end // BLOCK)):
                    self._check_block(src, region, block)


def check_blocks(comm: Communicator, datasets: Sequence[Dataset], *, ids: bool) -> None:
    """Read every block; compare it with `.src`, and its file with the manifest. Collective."""
    sources = [(each, src) for each in datasets for src in each.source_files]
    regions = [each.regions(src)[: None if each.manifest else 1] for each, src in sources]
    firsts, bounds = [0], [0]
    for some in regions:
        firsts.append(firsts[-1] + len(some))
        bounds.append(bounds[-1] + some[-1].blocks.stop)
    sums, bad = [0] * firsts[-1], list[tuple[int, int, int]]()
    with Phase(comm, "verify", sum(region.size for some in regions for region in some)) as phase:
        mine = comm.share(bounds[-1])
        for number, start, stop in overlaps(bounds, mine.start, mine.stop):
            dataset, src = sources[number]
            stored = dataset.origins(src)
            if dataset.manifest and not stored:
                name = dataset.source_of(src)[0].removesuffix(".src")
                raise damaged(name, "its .src file, which holds the checksums, is missing")
            for region, block, data in origins.read_blocks(regions[number], range(start, stop)):
                found = origins.checksum(data, block) if stored else 0
                sums[firsts[number] + region] += found
                listed = regions[number][region].first + block
                if stored and listed < stored.blocks and found != stored.checksum(listed):
                    if len(bad) < 1000:
                        bad.append((number, region, block))
                elif ids and regions[number][region].file is TOKENS:
                    _check_ids(dataset, regions[number][region], block, data)
                phase.tick(len(data))
    totals, everywhere = comm.add_up(sums), sorted(x for some in comm.gather(bad) for x in some)
    with phase:
        for number, (dataset, src) in enumerate(sources if comm.rank == 0 else ()):
            blocks = [found[1:] for found in everywhere if found[0] == number]
            _judge(dataset, src, totals[firsts[number] : firsts[number + 1]], blocks)


def _judge(dataset: Dataset, src: int, totals: list[int], blocks: list[tuple[int, int]]) -> None:
    """The data, `.src` and the manifest are three witnesses: blame the one that disagrees."""
    if not dataset.manifest:
        return
    regions, source = dataset.regions(src), dataset.source_of(src)[0]
    wrong = []
    for each, total in zip(regions, totals, strict=True):
        listed = dataset.checksum_of(each, src)
        if not each.file or each.file.in_blocks:
            wrong.append(f"{total:016x}" != listed)
        elif f"{total:016x}" != listed:
            raise damaged(each.path, _NOT_THE_MANIFESTS)
    foreign = "its checksums are not the data's; is it from another run?"
    if not blocks and any(wrong):
        raise damaged(dataset.prefix + ".json", foreign)
    if not any(wrong[:-1]) and any(at < len(wrong) - 1 or not wrong[-1] for at, _ in blocks):
        raise damaged(source, foreign)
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
        unlisted = len(stretches) - _LISTED
        more = f"; and {unlisted} or more other places" if unlisted > 0 else ""
        raise FormatError(
            f"damaged, or from another run: {'; '.join(places)}{more}. Restore it from a copy, "
            "or make it again."
        )


def run_verify(comm: Communicator, dataset: Dataset) -> None:
    """Raises at any damage. Collective."""
    phase = Phase(comm, "verify")
    regions = [region for src in dataset.source_files for region in dataset.regions(src)]
    with phase:
        for shard in comm.share(len(dataset.shards)):
            dataset.pair(shard)
        for region in regions[comm.rank :: comm.size] if dataset.manifest else ():
            if region.file and (size := store.stat(region.path).size) != region.size:
                raise damaged(region.path, f"it has {size} bytes, not {region.size}")
    check_blocks(comm, [dataset], ids=True)
    with phase:
        mine = comm.share(dataset.size.documents)
        for start, stop in steps(mine, DOCUMENTS_AT_ONCE):
            dataset.bounds(start, stop)
            dataset.origins_of(start, stop)
            phase.tick()
        dataset.check_counts()
        if comm.rank == 0:
            check_skip_list(dataset.prefix, dataset.manifest)
