"""Sentence splitting with NLTK's Punkt, as Megatron does it."""

from collections.abc import Callable
from typing import Any

import xxhash

from dist_prep.errors import DistPrepError, require

_WINDOW = 1_000_000  # Megatron splits this many characters at a time
# Punkt's test for a sentence end, but taking the spaces after it into the sentence.
_END_WITH_SPACES = r"\S*%(SentEndChars)s\s*(?=(?P<after_tok>%(NonWord)s|(?P<next_tok>\S+)))"


def _punkt() -> Any:
    return require("nltk.tokenize.punkt", "sentences", "--split-sentences")


def version() -> str:
    return str(require("nltk", "sentences", "--split-sentences").__version__)


def read_model(language: str) -> Any:
    """Punkt's parameters, which can be sent to other ranks."""
    try:
        return _punkt().PunktTokenizer(language)._params
    except LookupError:
        raise DistPrepError(
            f"NLTK has no sentence model for {language!r}. Check --lang, and get the models with "
            "`python -m nltk.downloader punkt_tab`, or point NLTK_DATA at them."
        ) from None


def splitter(model: Any, keep_newlines: bool) -> Callable[[str | list[str]], list[str]]:
    punkt = _punkt()
    changes = {"_period_context_fmt": _END_WITH_SPACES} if keep_newlines else {}
    language = type("Language", (punkt.PunktLanguageVars,), changes)()
    tokenize = punkt.PunktSentenceTokenizer(model, lang_vars=language).tokenize

    def split(value: str | list[str]) -> list[str]:
        texts = [value] if isinstance(value, str) else value
        windows = (t[at : at + _WINDOW] for t in texts for at in range(0, len(t), _WINDOW))
        return [sentence for window in windows for sentence in tokenize(window)]

    return split


def model_hash(model: Any) -> str:
    """The model is a download of its own, so NLTK's version does not tell which it is."""
    tables = model.abbrev_types, model.collocations, model.sent_starters
    contexts = ((word, flags) for word, flags in model.ortho_context.items() if flags)
    return xxhash.xxh3_64_hexdigest(ascii([*map(sorted, tables), sorted(contexts)]).encode())
