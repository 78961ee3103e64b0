"""Reading rows for training, with the same global batches on any number of ranks.

`Loader` puts these together: a source of documents, `pack` to make rows of them, and a `Mix`.
"""

from dist_prep.loader.checkpoints import Checkpoints
from dist_prep.loader.loader import Loader
from dist_prep.loader.mix import Mix
from dist_prep.loader.opening import open_source
from dist_prep.loader.packing import pack
from dist_prep.loader.source import Source

__all__ = ["Checkpoints", "Loader", "Mix", "Source", "open_source", "pack"]
