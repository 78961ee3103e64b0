"""A record's text: a field, a template of fields, or a prompt with its answers."""

from collections.abc import Callable
from typing import Any

from dist_prep.arrays import Array
from dist_prep.columns.documents import Documents
from dist_prep.encoders.markup import overlap
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch, ValueBatch
from dist_prep.inputs.column import to_column
from dist_prep.options import Options
from dist_prep.recipe.chat.answers import ChatAnswers, PlainAnswers, with_one_prompt
from dist_prep.recipe.chat.mask import CHAT_REJECTED, MASK_UNKNOWN, NOTHING_TO_TRAIN_ON, Chat
from dist_prep.recipe.chat.messages import fields_beside
from dist_prep.recipe.steps import Composed, TextSource, Tools
from dist_prep.recipe.templates import Templated, template_parts
from dist_prep.recipe.user_code.special import Marked


class Text(TextSource):
    """The step that gives each record its text, as a `Composed` for each key.

    It counts the conversations whose reasoning the chat template left out.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._compose: Callable[[Batch], list[Composed]] | None = None
        self.fields = template_parts(options.template)[1] if options.template else options.keys
        if options.prompt:
            self.fields = [*self.fields, options.prompt]
        if options.chat:
            self.fields = [*self.fields, *fields_beside(self.fields)]
            self.runs_in_python = self.reads_json_shapes = True
        if options.masked:
            self.reasons = CHAT_REJECTED, MASK_UNKNOWN, NOTHING_TO_TRAIN_ON
            self.counters = 1

    def prepare(self, tools: Tools) -> None:
        options, parses = self._options, tools.encoder.policy.special_tokens == "parse"
        self._tools, self._parses, self._known = tools, parses, set[str]()
        if options.template:
            self._compose = Templated(options.template, tools.markup().specials if parses else None)
        elif tools.chat:
            chat = Chat(tools.chat, options, tools.encoder, tools.markup().specials)
            self._compose = ChatAnswers(options.prompt, options.keys, chat, guarded=not parses)
        elif options.masked:
            self._compose = PlainAnswers(options.prompt, options.keys)

    def texts(self, batch: Batch) -> list[Composed]:
        if self._compose:
            return self._compose(batch)
        keys = self._options.keys
        if isinstance(batch, ValueBatch):
            return list(map(self._with_specials, batch.fields(keys), keys))
        return list(map(Composed, batch.columns(keys)))

    def _check_special(self, token: str) -> None:
        markup, tokenizer = self._tools.markup(), self._tools.encoder.tokenizer
        if markup.ids(token, parse=True)[-1:] != [tokenizer.token_id(token)]:
            known = ", ".join(list(tokenizer.specials)[:8]) or "none"
            raise UsageError(
                f"--map gave Special({token!r}), but the tokenizer has no such token (special "
                f"tokens: {known}). Check its spelling."
            )
        self._known.add(token)

    def _with_specials(self, values: list[Any], key: str) -> Composed:
        """A text from --map is `Marked` if it has special tokens among its plain parts.

        Where a plain part spells such a token too, *guards* say which spans must stay text.
        """
        marked = {at: value for at, value in enumerate(values) if isinstance(value, Marked)}
        guards = {}
        for at, text in marked.items():
            for token in set(text.tokens) - self._known:
                self._check_special(token)
            spelled = self._tools.markup().specials.finditer(text)
            if not self._parses and any(overlap(each.span(), text.plain) for each in spelled):
                guards[at] = text.plain
        return Composed(to_column(values, key), guards=guards, parsed=list(marked))

    def together(self, documents: list[Documents]) -> list[Documents]:
        """Makes the two sides of a pair agree on which tokens are the prompt."""
        is_plain_pair = self._options.chosen and not self._options.chat
        return with_one_prompt(documents) if is_plain_pair else documents

    def findings(self, counts: Array) -> dict[str, Any]:
        return {"lost_reasoning": int(counts[0])} if counts.any() else {}


STEP = Text
