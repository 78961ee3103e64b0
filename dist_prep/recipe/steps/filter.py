"""`--filter`: the rules of some filters, in order."""

import json
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.errors import UsageError
from dist_prep.options import Options
from dist_prep.recipe.quality.filters import FieldsOf, Filtering, Rule, read_filter
from dist_prep.recipe.steps import OWN_REASONS, Drops, Evidence, Step, without_faults
from dist_prep.recipe.words import require_words
from dist_prep.storage.stored_json import stated


class Filter(Step):
    def __init__(self, options: Options) -> None:
        require_words("--filter")
        self._rules = [Rule(text, given) for given in options.filter for text in read_filter(given)]
        self.reasons = list(dict.fromkeys(rule.reason for rule in self._rules if rule.reason))
        self.edits = any(not rule.reason for rule in self._rules)
        conditions = [rule.condition for rule in self._rules if rule.condition]
        self.fields = list(dict.fromkeys(name for each in conditions for name in each.others))
        self.counters, self.names_fields_by = len(self.fields), "--filter"
        if taken := [each.label for each in self.reasons if each.label in OWN_REASONS]:
            raise UsageError(
                f"--filter: a rule is named {taken[0]}, as one of dist_prep's own reasons is. "
                "Rename it."
            )
        if self.edits and (
            options.masked or (options.is_set("template") and options.special_tokens == "parse")
        ):
            raise UsageError(
                "--filter: a rule edits the text, which would break a loss mask or a template's "
                "special tokens. Use a filter that only drops, such as gopher, or edit with --map."
            )

    def identity(self) -> dict[str, Any]:
        rules = json.dumps([stated(rule.text) for rule in self._rules])
        return {"filter_hash": xxhash.xxh3_64_hexdigest(rules.encode())}

    def apply(self, texts: Texts, kept: Array, fields_of: FieldsOf) -> tuple[Texts, Drops]:
        """The texts as the rules leave them, and the drops among those that are `kept`."""
        columns = fields_of(self.fields, kept) if self.fields else []
        work = Filtering(texts, kept, fields_of)
        drops = Drops(counts=without_faults(columns).counts)
        for rule in self._rules:
            try:
                if not rule.reason:
                    work.edit(rule)
                    continue
                judged, (dropped, evidence) = np.flatnonzero(work.kept), work.drop(rule)
            except (TypeError, OverflowError) as error:
                raise UsageError(
                    f"{rule.where}: cannot judge a record: {error}. Change its expression."
                ) from None
            drops.chosen[rule.reason] = drops.chosen.get(rule.reason, False) | dropped
            drops.evidence[rule.reason] = Evidence(judged, evidence)
        return work.texts, drops


STEP = Filter
