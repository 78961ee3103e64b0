"""`--chat`: from a record's messages to a text, and the spans in it that are trained on."""

import hashlib
import json
import re
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

from dist_prep.encoders.encoder import Encoder
from dist_prep.encoders.markup import Markup, Spans
from dist_prep.errors import UsageError
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import to_column
from dist_prep.inputs.faults import MISSING_KEY, NOT_TEXT, Fault, Reason
from dist_prep.inputs.fields import field_of
from dist_prep.options import Options
from dist_prep.recipe.chat.messages import clean_message, from_json_text, is_trainable
from dist_prep.recipe.chat.template import ChatTemplate, MaskUnknown, Messages, Rejected
from dist_prep.recipe.steps import Composed

CHAT_REJECTED = Reason("chat_rejected", is_error=True)
MASK_UNKNOWN = Reason("mask_unknown", is_error=True)
NOTHING_TO_TRAIN_ON = Reason("nothing_to_train_on", is_error=True)
DATE = "2024-07-26"  # what Llama's templates print when they are given none
_SLOT = "\U0010fff2"
_HIDDEN = 0x10FF00  # and up: stands for the first character of a special token's spelling in data
# Literals with a slot between each two, and places as (slots before, characters of literals).
Skeleton = tuple[list[str], list[tuple[int, int]]]


def chat_identity(setup: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(setup, sort_keys=True).encode()).hexdigest()[:16]


class Chat:
    def __init__(
        self, setup: dict[str, Any], options: Options, encoder: Encoder, markup: Markup
    ) -> None:
        self._key, self._train_on, self._specials = (
            options.keys[0],
            options.train_on,
            markup.specials,
        )
        self._guard, tokenizer = encoder.policy.special_tokens == "text", encoder.tokenizer
        own = {"bos_token": tokenizer.bos, "eos_token": tokenizer.eos}
        tokens = {name: each[0] for name, each in own.items() if len(each) == 1} | setup["tokens"]
        for name in ("bos_token", "eos_token"):
            if name not in tokens and len(own[name]) > 1 and name in setup["templates"]["default"]:
                raise UsageError(
                    f"the chat template prints {name}, and the tokenizer's files do not say which "
                    "that is. Name the model's folder in --tokenizer, or spell it in the template."
                )
        self._templates = {
            name: ChatTemplate(source, tokens, options.chat_date or DATE, self._specials)
            for name, source in setup["templates"].items()
            if name in ("default", "tool_use")
        }
        for template in self._templates.values() if self._train_on != "all" else ():
            template.learn()
        firsts = sorted({text[0] for text in tokenizer.specials})
        self._hide = {char: chr(_HIDDEN + n) for n, char in enumerate(firsts)}
        self._show = {ord(hidden): char for char, hidden in self._hide.items()}
        self._skeleton = lru_cache(4096)(self._make_skeleton)

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._specials.sub(lambda found: self._hide[found[0][0]] + found[0][1:], value)
        if isinstance(value, dict):
            return {self._hidden(name): self._hidden(each) for name, each in value.items()}
        return list(map(self._hidden, value)) if isinstance(value, list) else value

    def _make_skeleton(self, roles: tuple[str, ...]) -> Skeleton | None:
        """What the template prints around plain messages with these roles."""
        template = self._templates["default"]
        messages: Messages = [{"role": role, "content": _SLOT} for role in roles]
        try:
            spans = template.turns(messages, None, text := template.render(messages))
        except (Rejected, MaskUnknown):
            return None
        places = [(n := text.count(_SLOT, 0, at), at - n) for span in spans for at in span]
        parts = re.split(f"({_SLOT})", text)
        return (parts, places) if text.count(_SLOT) == len(roles) else None

    def _quickly(self, roles: tuple[str, ...], contents: list[str], text: str) -> Spans | None:
        """If the rendering is just the skeleton with the contents in it, trimmed or not."""
        if not (skeleton := self._skeleton(roles)):
            return None
        parts, places = skeleton[0].copy(), skeleton[1]
        for _ in range(2):
            parts[1::2] = contents
            if "".join(parts) == text:
                before = list(accumulate(map(len, contents), initial=0))
                found = iter([before[slots] + at for slots, at in places])
                return list(zip(found, found, strict=True))
            contents = list(map(str.strip, contents))
        return None

    def _conversation(self, messages: Messages, tools: Any) -> tuple[str, Spans, Spans]:
        """The text, what is trained on, and where data spells a special token."""
        template = (
            self._templates.get("tool_use" if tools else "default") or self._templates["default"]
        )
        shown = text = template.render(messages, tools)
        roles = tuple([each["role"] for each in messages])
        contents: list[Any] = [each.get("content") if len(each) == 2 else None for each in messages]
        plain = not tools and set(map(type, contents)) == {str}
        data = "\0".join([*roles, *contents]) if plain else repr([messages, tools])
        guards, spans = [], None
        if self._specials.search(data):
            messages, tools = self._hidden(messages), self._hidden(tools)
            plain = False  # `contents` are no longer those of the text
            text = template.render(messages, tools)
            if text.translate(self._show) != shown:
                raise MaskUnknown("the template acts on a special token that a message spells")
            guards = [
                found.span() for found in re.finditer(f"[{''.join(self._hide.values())}]", text)
            ]
        if self._train_on == "all":
            return shown, [(0, len(text))], guards
        spans = self._quickly(roles, contents, text) if plain else None
        spans = template.turns(messages, tools, text) if spans is None else spans
        return shown, spans[-1:] if self._train_on == "last" else spans, guards

    def _record(self, record: Any) -> tuple[str, Spans, Spans] | Fault:
        if isinstance(given := field_of(record, self._key), Fault):
            return (
                replace(given, remedy="Name the field with the messages in --chat")
                if given.reason is MISSING_KEY
                else given
            )
        try:
            if not isinstance(given := from_json_text(given or []), list):
                raise ValueError(f"{json.dumps(self._key)} is not a list of messages")
            messages, tools = (
                list(map(clean_message, given)),
                from_json_text(record.get("tools")) or None,
            )
        except (ValueError, RecursionError) as error:
            return Fault(NOT_TEXT, str(error), "Mend the record")
        turns = [each for each in messages if each["role"] == "assistant"]
        turns = turns[-1:] if self._train_on == "last" else turns
        if not (messages if self._train_on == "all" else any(map(is_trainable, turns))):
            return Fault(
                NOTHING_TO_TRAIN_ON,
                "the assistant writes nothing in this conversation",
                "Remove it",
            )
        try:
            return self._conversation(messages, tools)
        except Rejected as why:
            return Fault(
                CHAT_REJECTED,
                f"the chat template rejects it: {why!s:.200}",
                "Mend the record",
            )
        except (MaskUnknown, RecursionError) as why:
            return Fault(
                MASK_UNKNOWN,
                f"its mask cannot be known: {why}",
                "Pass another --chat-template",
            )

    def __call__(self, batch: Batch) -> Composed:
        texts, trained, guards = list[str | Fault](), {}, {}
        for at, record in enumerate(batch.values()):
            if isinstance(found := self._record(record), Fault):
                texts.append(found)
                continue
            texts.append(found[0])
            trained[at] = found[1]
            if found[2] and self._guard:
                guards[at] = found[2]
        return Composed(to_column(texts), guards=guards, trained=trained)
