"""`--map`: the user's function turns each record into a text, another record, or None."""

import traceback
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.faults import NOT_TEXT, Fault, Reason
from dist_prep.options import Options
from dist_prep.recipe.quality.masking import masker_for
from dist_prep.recipe.steps import OWN_REASONS, Drops, RecordStep, Step
from dist_prep.recipe.user_code.functions import function_identity, load_function
from dist_prep.recipe.user_code.opened_files import OpenedFiles, contents_hash
from dist_prep.recipe.user_code.special import Drop, Marked, Special

DECLINED = Reason("map", flag="--map")


_MOST_REASONS = 100


class Map(RecordStep):
    reasons = (DECLINED,)
    reads_whole_records = True
    runs_in_python = True

    def __init__(self, options: Options) -> None:
        self._reasons, self._masker = set[str](), masker_for(options.hidden_kinds)
        self._key = options.keys[0]  # of a result that is not a record
        changes_texts = options.masked or options.split_sentences or options.is_set("template")
        self._gives_whole_texts = not changes_texts
        self._depends, self.opened = options.map_depends, OpenedFiles()
        with self.opened.watching():
            self.function = load_function(options.map)

    def identity(self) -> dict[str, Any]:
        return {
            "map_hash": function_identity(self.function),
            "map_depends_hash": contents_hash(self._depends) if self._depends else None,
        }

    def _joined(self, value: Any) -> Any:
        """A list that has a `Special` becomes one text."""
        if not isinstance(value, list) or not any(isinstance(each, Special) for each in value):
            return value
        if not self._gives_whole_texts:
            raise UsageError(
                "--map gave a Special, which does not go with --template, --split-sentences or "
                "a loss mask. Have the function return the whole text."
            )
        is_sound = all(isinstance(getattr(each, "token", each), str) for each in value)
        return Marked.of(value) if is_sound else value

    def _as_record(self, result: Any) -> Any:
        if isinstance(result := self._joined(result), Mapping):
            return {name: self._joined(value) for name, value in result.items()}
        if isinstance(result, str | list | None):
            return {self._key: result}
        cause = f"--map gave {result!r:.40}, not text, a list of texts or a record"
        return result if isinstance(result, Fault) else Fault(NOT_TEXT, cause, "Mend the function")

    def _reason(self, result: Drop | None) -> Reason:
        if result is None:
            return DECLINED
        self._reasons.add(label := self._masker.value(result.reason))
        if len(self._reasons) > _MOST_REASONS or result.reason in OWN_REASONS:
            raise UsageError(
                f"--map gave Drop({result.reason!r:.60}), which is one of dist_prep's own "
                f"reasons, or one of over {_MOST_REASONS}. "
                "Name the rule in a reason, and not the record."
            )
        return Reason(label, counted_as=DECLINED)

    def sift(self, batch: Batch) -> Drops:
        results = batch.values()
        try:
            with self.opened.watching():
                for at, record in enumerate(results):
                    if type(record) is not Fault:
                        results[at] = self.function(record)
        except (Exception, SystemExit) as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            raise batch.error(
                at,
                f"the --map function raised {error!r:.200} at {where.filename}:{where.lineno}. "
                "Mend it, or have it return None for such a record.",
            ) from None
        if set(map(type, results)) == {str}:  # as a rule
            records = [{self._key: each} for each in results]
            return Drops(replacement=ValueBatch.in_place_of(batch, records))
        chosen = defaultdict[Reason, Array](lambda: np.zeros(len(results), bool))
        for at, result in enumerate(results):
            if result is None or isinstance(result, Drop):
                chosen[self._reason(result)][at], results[at] = True, None
        records = list(map(self._as_record, results))
        return Drops(dict(chosen), replacement=ValueBatch.in_place_of(batch, records))


class _Depends(Step):
    """`--map-depends` for a job whose only function is that of a score."""

    def __init__(self, options: Options) -> None:
        self._depends = options.map_depends

    def identity(self) -> dict[str, Any]:
        return {"map_depends_hash": contents_hash(self._depends)}


def _step(options: Options) -> Step:
    return Map(options) if options.map else _Depends(options)


STEP = _step
