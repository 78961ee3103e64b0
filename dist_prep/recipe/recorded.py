"""The tokenizer and the recipe that made a dataset, from what it records."""

import logging
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dist_prep.columns.marks import Marks
from dist_prep.datasets.dataset import Dataset
from dist_prep.datasets.job import Job
from dist_prep.datasets.manifest import RUN
from dist_prep.encoders.base import TokenizerFiles
from dist_prep.encoders.encoder import Encoder, Policy
from dist_prep.encoders.load import open_tokenizer, read_known_tokenizer
from dist_prep.errors import DistPrepError, UsageError
from dist_prep.inputs.stored_texts import StoredTexts
from dist_prep.recipe import sentences
from dist_prep.recipe.chat.mask import chat_identity
from dist_prep.recipe.recipe import Recipe
from dist_prep.recipe.steps import make_steps

log = logging.getLogger(__name__)


def tokenizer_files(dataset: Dataset, given: str | None) -> TokenizerFiles:
    source, facts = dataset.run.tokenizer_source, dataset.manifest and dataset.manifest.tokenizer
    if not (name := given or source.name):
        raise UsageError(
            f"{dataset.prefix}: does not say where its tokenizer is. Pass --tokenizer."
        )
    try:
        files = read_known_tokenizer(replace(source, name=name), facts or None)
    except DistPrepError as error:
        raise (
            error if given else DistPrepError(f"{error} If it has moved, pass --tokenizer.")
        ) from None
    if facts and not files.made(facts):
        raise DistPrepError(
            f"{name}: is not the tokenizer that made {dataset.prefix}. Pass --tokenizer."
        )
    return files


def _may_have_template(dataset: Dataset, outer: Marks) -> bool:
    """A template would make all documents start alike or end alike, inside their `outer` marks."""
    ends = []
    for number in range(0, dataset.size.documents, dataset.size.documents // 64 + 1):
        start, stop = dataset.span(number)
        if stop - start > len(outer):
            ends.append(
                dataset.tokens_at(
                    np.array([start + len(outer.before), stop - len(outer.after) - 1])
                )
            )
    return not ends or bool((np.array(ends) == ends[0]).all(axis=0).any())


def recorded_template(dataset: Dataset, tokenizer: str | None, flag: str = "--tokenizer") -> Marks:
    """What a template put around each sequence. Release 0.1 recorded only that there was one."""
    facts = dataset.manifest and dataset.manifest.tokenizer
    if facts and facts.template_ids:
        return Marks(facts.template_ids.before, facts.template_ids.after)
    if (
        not facts
        or not facts.template
        or not _may_have_template(dataset, Marks.of(facts.bos, facts.eod))
    ):
        return Marks()
    for name in dict.fromkeys([tokenizer, None]):
        with suppress(DistPrepError):
            return Marks(
                *map(tuple, open_tokenizer(tokenizer_files(dataset, name), True).template())
            )
    raise UsageError(
        f"{dataset.prefix}: does not record the ids that its tokenizer's template added, and that "
        f"tokenizer is not where it was. Pass {flag} with the one that made it."
    )


def warn_of_inner_templates(dataset: Dataset) -> None:
    if dataset.size.sequences > dataset.size.documents:
        log.warning(
            "%s has a template around each sentence, and only a document's ends are stripped. For "
            "none inside, encode it with --tokenizer-hf-no-include-special-tokens",
            dataset.prefix,
        )


def recorded_recipe(
    job: Job, files: TokenizerFiles, chat: dict[str, Any] | None, whose: str
) -> Recipe:
    """On the reference library. Any --map function in the job must be the user's own: a name that
    a dataset holds is never imported."""
    facts, options = job.tokenizer_facts, job.options
    chat = chat if options.is_own("chat") else None
    if options.is_own("chat") and options.chat_hash != (chat and chat_identity(chat)):
        raise UsageError(f"{whose}{RUN}: lacks the chat template. Restore it.")
    policy = Policy(
        eod=False,
        special_tokens=facts.special_tokens,
        template=facts.template,
        engine="reference",
        markup=bool(chat),
    )
    steps = make_steps(options)
    for step in steps:
        step.take(step.load())
    return Recipe(
        Encoder(files, policy),
        Marks.of(facts.bos, facts.eod),
        np.dtype(job.dtype),
        options,
        steps,
        sentence_model=sentences.read_model(options.lang) if options.split_sentences else None,
        chat=chat,
    )


def stored_texts(
    dataset: Dataset, files: TokenizerFiles, whose: str, eod: int | None = None
) -> StoredTexts:
    """Refuses a tokenizer that loses text. `eod` is for a dataset that does not name its own."""
    facts = dataset.manifest and dataset.manifest.tokenizer
    outer = Marks.of(facts.bos, facts.eod) if facts else Marks.of(None, eod)
    marks = outer.outside(recorded_template(dataset, files.source))
    is_chat = bool(dataset.job and dataset.job.options.chat)
    found = StoredTexts(
        files, marks, is_chat or not facts or facts.special_tokens == "parse", whose
    )
    try:
        _ = found.speller
    except DistPrepError as error:
        raise without_text(dataset, str(error)) from None
    if dataset.size.sequences != dataset.size.documents:
        why = "its documents are cut into sentences or parts, and what stood between those is lost."
        raise without_text(dataset, f"{whose}: {why}")
    return found


def without_text(dataset: Dataset, why: str) -> DistPrepError:
    return DistPrepError(
        f"{why} Run the job on the raw input instead: `dist-prep info "
        f"{shlex.quote(dataset.prefix)} --config > job.toml` saves the one that made it."
    )


def refuse_masked(dataset: Dataset) -> None:
    if dataset.masked:
        raise without_text(
            dataset,
            f"{dataset.prefix}: has a loss mask, and the parts of a conversation cannot be had "
            "from its tokens. Only its fields, lengths, hashes and sketches can be used.",
        )
