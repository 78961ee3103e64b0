"""Takes a dataset's tokens as they are, where no step changes the text."""

from collections.abc import Container

import numpy as np

from dist_prep.columns.texts import Texts
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column
from dist_prep.inputs.readers.stored import StoredBatch
from dist_prep.options import Options
from dist_prep.recipe.steps import Composed, TextSource

_JUDGE_THE_TEXT = ("sample", "decontaminate", "holdout")
_HAVE_EXPRESSIONS = ("where", "keep", "partition_by", "dedup_by", "group_by")


def needs_text(options: Options, fingerprints: Container[str]) -> bool:
    """`fingerprints` are the stored columns that can be used: "hash", "sketch" or neither."""
    wanted = {"hash": options.dedup, "sketch": options.near_dedup}
    lacks_one = any(is_wanted and name not in fingerprints for name, is_wanted in wanted.items())
    formulas = [str(vars(options)[name]) for name in _HAVE_EXPRESSIONS]
    if options.score_names or any("_stats." in each for each in formulas):
        return True
    return any(map(options.is_own, _JUDGE_THE_TEXT)) or (
        lacks_one and not options.is_set("dedup_by")
    )


class StoredTokens(TextSource):
    """It decodes the text only if a later step looks at it."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def texts(self, batch: Batch) -> list[Composed]:
        assert isinstance(batch, StoredBatch)
        if needs_text(self._options, batch.documents[0].columns):
            columns = list(map(Column, batch.texts))
        else:
            nothing = np.zeros(len(batch), np.int64)
            columns = [Column(Texts(np.zeros(0, np.uint8), nothing, nothing))] * len(
                batch.documents
            )
        return [
            Composed(column, stored=each)
            for column, each in zip(columns, batch.documents, strict=True)
        ]


STEP = StoredTokens
