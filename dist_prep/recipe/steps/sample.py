"""`--sample`: keeps a share of the records, picked by a hash of their texts."""

import xxhash

from dist_prep.arrays import Array
from dist_prep.inputs.column import Column
from dist_prep.inputs.faults import Reason
from dist_prep.options import Options
from dist_prep.recipe.steps import Composed, Drops, TextStep

NOT_SAMPLED = Reason("sample", flag="--sample")


class Sample(TextStep):
    reasons = (NOT_SAMPLED,)

    def __init__(self, options: Options) -> None:
        self._share = options.sample or 1.0
        self._seed = xxhash.xxh3_64_intdigest(f"sample {options.seed}".encode())

    def sift(self, text: Composed, kept: Array, deciding: Column) -> Drops:
        return Drops({NOT_SAMPLED: ~deciding.within_share(self._share, self._seed)})


STEP = Sample
