"""`--score NAME=MODEL`: fields from a fastText classifier, or from the user's function."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.encoders.hub import on_hub
from dist_prep.errors import InputError, UsageError
from dist_prep.inputs.fields import field_of
from dist_prep.options import Options
from dist_prep.options.values import names_a_function
from dist_prep.recipe.quality.classifier import (
    Classifier,
    LibraryClassifier,
    agrees_with_its_library,
)
from dist_prep.recipe.quality.fasttext_model import ModelArrays, parse_model
from dist_prep.recipe.steps import Loaded, Scorer, Step
from dist_prep.recipe.user_code.functions import function_identity, load_function
from dist_prep.recipe.words import require_words

log = logging.getLogger(__name__)
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*(?:@[\w.-]+)?)(?:/(.+))?")


def _model_path(model: str) -> str:
    """A file; or on the hub OWNER/NAME[@REVISION][/FILE]."""
    if os.path.isfile(model):
        return model
    found = _ON_THE_HUB.fullmatch(model)
    if (
        found
        and not found[1].endswith((".bin", ".ftz"))
        and not os.path.isdir(model.partition("/")[0])
    ):
        locate = on_hub(found[1])
        if path := next(
            filter(None, map(locate, [found[2]] if found[2] else ["model.bin", "model.ftz"])), None
        ):
            return path
    raise InputError(
        f"--score: {model}: no such model. Give a fastText file, a hub id, or MODULE:FUNCTION."
    )


class _Score(Scorer):
    hashes: dict[str, str]  # of all the job's scores, by their names

    def identity(self) -> dict[str, Any]:
        return {"score_hash": " ".join(f"{name}={each}" for name, each in self.hashes.items())}


class FunctionScore(_Score):
    runs_in_python = True

    def __init__(self, name: str, model: str) -> None:
        self.name, self._function = name, load_function(model, "--score")

    def take(self, loaded: Loaded) -> None:
        self.hashes[self.name] = function_identity(self._function)

    def scored(self, texts: Texts) -> Array:
        try:
            values = self._function(list(texts))
            values = [each.tolist() if hasattr(each, "tolist") else each for each in values]
        except Exception as error:
            raise InputError(
                f"the function of --score {self.name} failed: {error!r:.200}. Mend it."
            ) from None
        if len(values) != len(texts):
            raise InputError(
                f"the function of --score {self.name} gave {len(values)} values for {len(texts)} "
                "texts. Mend it."
            )
        return np.fromiter(values, object, len(values))

    def field(self, scores: Array, name: str) -> list[Any]:
        return [field_of({self.name: each}, name) for each in scores]


class ModelScore(_Score):
    def __init__(self, name: str, model: str) -> None:
        require_words("--score")
        self.name, self._model, self._named_labels = name, model, list[str]()

    def meet(self, steps: Sequence[Step]) -> None:
        for field in (
            name for step in steps for name in step.fields if name.startswith(self.name + ".")
        ):
            part, _, label = field.removeprefix(self.name + ".").partition(".")
            if part not in ("label", "score", "scores") or (label and part != "scores"):
                raise UsageError(
                    f"{field}: a model's score has only .label, .score and .scores.LABEL."
                )
            self._named_labels += filter(None, [label])
        for expression in (each for step in steps for each in step.expressions):
            self._named_labels += expression.compared_with.get(f"{self.name}.label", ())

    def load(self) -> Loaded:
        path = _model_path(self._model)
        try:
            facts, arrays = parse_model(data := np.memmap(path, np.uint8, "r").view(np.ndarray))
        except ValueError as error:
            raise InputError(
                f"{path}: --score cannot read this model: {error}. Fetch it again, or give another."
            ) from None
        if unknown := [each for each in self._named_labels if each not in facts.labels]:
            raise UsageError(
                f"the model of --score {self.name} has no label {unknown[0]!r}. Its labels are "
                f"{', '.join(sorted(facts.labels))}."
            )
        identity = xxhash.xxh3_64_hexdigest(data.data)
        if agrees_with_its_library(path, facts, arrays):
            return Loaded((facts, identity, None), arrays)
        log.warning(
            "%s: the kernel differs from fastText on it, so fastText gives the scores", path
        )
        return Loaded((facts, identity, path))

    def take(self, loaded: Loaded) -> None:
        facts, self.hashes[self.name], path = loaded.facts
        self._labels: list[str] = facts.labels
        self._classify = (
            LibraryClassifier(path, facts.labels)
            if path
            else Classifier(facts, ModelArrays(*loaded.arrays))
        )

    def scored(self, texts: Texts) -> Array:
        return self._classify(texts)

    def field(self, scores: Array, name: str) -> list[Any]:
        part, _, label = name.removeprefix(self.name).removeprefix(".").partition(".")
        values: list[Any]
        if part == "label":
            values = [self._labels[each] for each in scores.argmax(axis=1).tolist()]
        elif part == "score" or label:
            values = (
                scores[:, self._labels.index(label)] if label else scores.max(axis=1)
            ).tolist()
        elif part:
            values = [dict(zip(self._labels, each, strict=True)) for each in scores.tolist()]
        else:
            labels, best = (self.field(scores, f"{name}.{each}") for each in ("label", "score"))
            values = [{"label": a, "score": b} for a, b in zip(labels, best, strict=True)]
        return [
            None if is_null else each
            for each, is_null in zip(values, np.isnan(scores[:, 0]).tolist(), strict=True)
        ]


def _steps(options: Options) -> list[Step]:
    models, hashes = (each.split("=", 1) for each in options.score), dict[str, str]()
    steps = [
        (FunctionScore if names_a_function(model) else ModelScore)(name, model)
        for name, model in models
    ]
    for step in steps:
        step.hashes = hashes
    return list(steps)


STEP = _steps
