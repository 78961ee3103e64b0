"""From a dataset's tokens back to the texts of its documents."""

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.marks import Marks
from dist_prep.datasets.dataset import Dataset
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.load import open_tokenizer
from dist_prep.encoders.spelling import unknown_ids
from dist_prep.recipe.recorded import recorded_template


class Decoder:
    def __init__(self, dataset: Dataset, files: TokenizerFiles) -> None:
        self.tokenizer, self._prefix = open_tokenizer(files, True), dataset.prefix
        facts = dataset.manifest and dataset.manifest.tokenizer
        outer = Marks.of(facts.bos, facts.eod) if facts else Marks()
        self._marks = outer.outside(recorded_template(dataset, files.source))

    def as_stored(self, text: str) -> str:
        """What is left of a text after it has been encoded: it may lose its case, for example."""
        return self.tokenizer.decode(self.tokenizer.encode([text])[0].tolist())

    def text(self, tokens: Array) -> str:
        """Of one document, without the marks that were put around it."""
        (start,), (stop,) = self._marks.bodies(np.array([0, len(tokens)]), tokens.take)
        try:
            return self.tokenizer.decode(tokens[start:stop].tolist())
        except Exception:  # each library has errors of its own
            raise unknown_ids(self._prefix) from None
