"""Which items of the benchmarks matched most, counted from the skip list as it is written."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from dist_prep.cluster.comm import Communicator
from dist_prep.output.skip_list import Entries

_SHOWN = 5
_MARK = b', "reference": {'  # a text cannot hold this, since its quotation marks are escaped


class LeakCounter:
    def __init__(self) -> None:
        self._counts = Counter[tuple[str, int]]()

    def watching(self, entries: Entries) -> Entries:
        def lines(at: int) -> Iterator[bytes]:
            for text in entries.lines(at):
                for line in text.splitlines() if _MARK in text else ():
                    if _MARK in line:
                        reference = json.loads(line)["reference"]
                        self._counts[reference["input"], reference["line"]] += 1
                yield text

        return Entries(entries.numbers, lines)

    def findings(self, comm: Communicator) -> dict[str, Any]:
        """On rank 0. Collective."""
        counts = Counter[tuple[str, int]]()
        for some in comm.gather(self._counts):
            counts.update(some)
        most = sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:_SHOWN]
        items = [{"input": name, "line": line, "dropped": count} for (name, line), count in most]
        return {"most_matched": items} if items else {}
