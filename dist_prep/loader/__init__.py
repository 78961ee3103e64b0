"""Reading rows for training, with the same global batches on any number of ranks.

`Loader` puts these together: a source of documents, `pack` to make rows of them, and a `Mix`.
"""

from dist_prep.loader.checkpoints import Checkpoints
from dist_prep.loader.loader import Loader
from dist_prep.loader.mix import Mix
from dist_prep.loader.packing import pack
from dist_prep.loader.sources.base import Source
from dist_prep.loader.sources.recognize import open_source

__all__ = ["Checkpoints", "Loader", "Mix", "Source", "open_source", "pack"]
