"""`--map`: the user's function gives each record its text, or None to drop it."""

import traceback
from typing import Any

import numpy as np

from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import to_column
from dist_prep.inputs.faults import Fault, Reason
from dist_prep.options import Options
from dist_prep.recipe.functions import function_identity, load_function
from dist_prep.recipe.opened_files import OpenedFiles
from dist_prep.recipe.steps import Composed, Drops, TextSource

DECLINED = Reason("map", flag="--map")


class Map(TextSource):
    reasons = (DECLINED,)
    reads_whole_records = True
    runs_in_python = True

    def __init__(self, options: Options) -> None:
        assert options.map is not None
        self.opened = OpenedFiles()
        with self.opened.watching():
            self._function = load_function(options.map)
        self._watched = self.opened.watched(self._function)

    def identity(self) -> dict[str, Any]:
        return {"map_hash": function_identity(self._function)}

    def texts(self, batch: Batch) -> list[Composed]:
        texts = batch.values()
        for at, record in enumerate(texts):
            try:
                texts[at] = record if isinstance(record, Fault) else self._watched(record)
            except (Exception, SystemExit) as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                raise batch.error(
                    at,
                    f"the --map function raised {error!r:.200} at {where.filename}:{where.lineno}. "
                    "Mend it, or have it return None for such a record.",
                ) from None
        declined = np.array([text is None for text in texts], bool)
        return [Composed(to_column(texts, "what --map gave"), Drops({DECLINED: declined}))]


STEP = Map
