"""From a conversation to its text, and the spans in it that are trained on."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, compress
from typing import Any, NamedTuple

from dist_prep.encoders.encoder import Encoder
from dist_prep.encoders.markup import Spans
from dist_prep.errors import UsageError
from dist_prep.inputs.faults import NOT_TEXT, Fault, Reason
from dist_prep.options import Options
from dist_prep.recipe.chat.limits import Limits
from dist_prep.recipe.chat.messages import (
    PLAIN_ROLES,
    Conversation,
    Messages,
    says_something,
    with_arguments_as,
)
from dist_prep.recipe.chat.omissions import keeps_last_reasoning, may_have_omissions, omissions
from dist_prep.recipe.chat.template import Arguments, ChatTemplate, MaskUnknown, Rejected
from dist_prep.recipe.chat.turns import turns_for

CHAT_REJECTED = Reason("chat_rejected", is_error=True)
MASK_UNKNOWN = Reason("mask_unknown", is_error=True)
NOTHING_TO_TRAIN_ON = Reason("nothing_to_train_on", is_error=True)
DATE = "2024-07-26"  # what Llama's templates print when they are given none
_SLOT = "\U0010fff2"
_HIDDEN = 0x10FF00  # and up: stands for the first character of a special token's spelling in data
_PLAIN = frozenset(PLAIN_ROLES)
_LONGEST_SKELETON = 64  # messages
_SILENT = Fault(NOTHING_TO_TRAIN_ON, "the assistant writes nothing to train on here", "Remove it")
_ONLY_CONTEXT = Fault(
    NOTHING_TO_TRAIN_ON,
    "the chat template drops the reasoning of every turn that could be trained on",
    "End the conversation with the assistant's turn",
)


class Rendered(NamedTuple):
    text: str
    trained: Spans
    guards: Spans  # where the data spells a special token
    lost_reasoning: bool = False  # a trained turn had some, and the template prints none
    messages: Sequence[dict[str, Any]] = ()  # that it was made from
    tools: Any = None  # and the tools that it offers


class _Skeleton(NamedTuple):
    """What a template prints around plain messages."""

    parts: list[str]  # with a slot for a message's content between each two literals
    places: list[tuple[int, int]]  # of the spans' ends: (slots before, characters of literals)


class _Maimed(Exception):
    """The template leaves out something that a trained turn needs."""


def chat_identity(setup: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(setup, sort_keys=True).encode()).hexdigest()[:16]


def _defaults(setup: dict[str, Any], encoder: Encoder, given: str | None) -> Arguments:
    """The special tokens that a template may print, and the arguments of --chat-arg."""
    own = {"bos_token": encoder.tokenizer.bos, "eos_token": encoder.tokenizer.eos}
    tokens = {name: each[0] for name, each in own.items() if len(each) == 1} | setup["tokens"]
    arguments = json.loads(given or "{}")
    for name in arguments:
        if not any(re.search(rf"\b{name}\b", each) for each in setup["templates"].values()):
            raise UsageError(f"--chat-arg {name}: the chat template has no such name. Check it.")
    for name in own.keys() - tokens.keys() - arguments.keys():
        if len(own[name]) > 1 and name in setup["templates"]["default"]:
            raise UsageError(
                f"the chat template prints {name}, and the tokenizer's files do not say which "
                "that is. Name the model's folder in --tokenizer, or spell it in the template."
            )
    return dict(tokens | arguments)


class Chat:
    def __init__(
        self, setup: dict[str, Any], options: Options, encoder: Encoder, specials: re.Pattern[str]
    ) -> None:
        self._train_on, self._specials = options.train_on, specials
        self.limits = Limits(options.chat_template or encoder.files.source)
        defaults, date = _defaults(setup, encoder, options.chat_arg), options.chat_date or DATE
        with self.limits.kept():
            self._templates = {
                name: ChatTemplate(source, defaults, date)
                for name, source in setup["templates"].items()
                if name in ("default", "tool_use")
            }
            in_turns = self._templates.values() if self._train_on != "all" else ()
            self._turns = {template: turns_for(template, specials) for template in in_turns}
        self._has_default_tools = bool(defaults.get("tools"))
        firsts = sorted({text[0] for text in encoder.tokenizer.specials})
        self._hide = {char: chr(_HIDDEN + n) for n, char in enumerate(firsts)}
        self._show = {ord(hidden): char for char, hidden in self._hide.items()}
        self._skeleton = lru_cache(4096)(self._make_skeleton)

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._specials.sub(lambda found: self._hide[found[0][0]] + found[0][1:], value)
        if isinstance(value, dict):
            return {self._hidden(name): self._hidden(each) for name, each in value.items()}
        return list(map(self._hidden, value)) if isinstance(value, list) else value

    def _text(self, template: ChatTemplate, messages: Messages, arguments: Arguments) -> str:
        text, turns = template.render(messages, arguments), self._turns.get(template)
        return text + turns.ending(messages) if turns else text

    def _make_skeleton(
        self, template: ChatTemplate, roles: tuple[str, ...], trained: tuple[bool, ...]
    ) -> _Skeleton | None:
        messages: Messages = [{"role": role, "content": _SLOT} for role in roles]
        try:
            text = self._text(template, messages, {})
            spans = self._turns[template].spans(messages, trained, {}, text)
        except (Rejected, MaskUnknown):
            return None
        places = [(n := text.count(_SLOT, 0, at), at - n) for span in spans for at in span]
        parts = re.split(f"({_SLOT})", text)
        return _Skeleton(parts, places) if text.count(_SLOT) == len(roles) else None

    @staticmethod
    def _fitted(skeleton: _Skeleton, contents: list[str], text: str) -> Spans | None:
        """If the rendering is just the skeleton with the contents in it, trimmed or not."""
        parts = skeleton.parts.copy()
        for _ in range(2):
            parts[1::2] = contents
            if "".join(parts) == text:
                before = list(accumulate(map(len, contents), initial=0))
                found = iter([before[slots] + at for slots, at in skeleton.places])
                return list(zip(found, found, strict=True))
            contents = list(map(str.strip, contents))
        return None

    def _plainly(self, template: ChatTemplate, given: Conversation) -> Rendered | None:
        """Most conversations are only roles and texts. Those need just one rendering."""
        messages = given.messages
        contents: list[Any] = [each.get("content") if len(each) == 2 else None for each in messages]
        if given.arguments or len(messages) > _LONGEST_SKELETON or {*map(type, contents)} != {str}:
            return None
        roles = tuple([each["role"] for each in messages])
        data = "\0".join([*roles, *contents])
        if self._specials.search(data) or "</think>" in data or not _PLAIN.issuperset(roles):
            return None
        text = self._text(template, messages, {})
        if self._train_on == "all":
            return Rendered(text, [(0, len(text))], [])
        skeleton = self._skeleton(template, roles, tuple(given.trained))
        spans = self._fitted(skeleton, contents, text) if skeleton else None
        return Rendered(text, spans, []) if spans else None

    def _accepted(self, template: ChatTemplate, given: Conversation) -> tuple[Messages, str]:
        """The messages in a form that the template takes, and their text."""
        messages = [
            with_arguments_as(each, text=template.wants_arguments_as_text)
            if each.get("tool_calls")
            else each
            for each in given.messages
        ]
        try:
            return messages, self._text(template, messages, given.arguments)
        except Rejected:
            if all("content" in each for each in messages):
                raise
        messages = [{"content": ""} | each for each in messages]
        return messages, self._text(template, messages, given.arguments)

    def _whole_turns(
        self, template: ChatTemplate, messages: Messages, given: Conversation
    ) -> tuple[list[bool], bool]:
        """Which messages stay trained on, and whether any of those has lost its reasoning."""
        trained, arguments = given.trained.copy(), given.arguments
        if not any(map(may_have_omissions, messages, trained)):
            return trained, False
        lost, lost_reasoning = omissions(template, messages, trained, arguments), False
        kept_if_last: dict[bool, bool] = {}  # by whether the reasoning has a field of its own
        for number in lost.reasoning:
            if (form := "reasoning_content" in messages[number]) not in kept_if_last:
                kept_if_last[form] = keeps_last_reasoning(template, messages[number], arguments)
            if kept_if_last[form] and self._train_on != "all":
                trained[number] = False
            else:
                lost_reasoning = True
        for name, numbers in ("tool_calls", lost.calls), ("tools", lost.tools):
            if any(trained[number] for number in numbers):
                raise _Maimed(f'the "{name}" that a trained turn needs')
        if lost.messages:
            role = json.dumps(messages[min(lost.messages)]["role"][:40])
            raise _Maimed(f"the messages of the role {role}")
        return trained, lost_reasoning

    def _in_full(self, template: ChatTemplate, given: Conversation) -> Rendered | Fault:
        messages, shown = self._accepted(template, given)
        trained, lost_reasoning = self._whole_turns(template, messages, given)
        text, arguments, guards = shown, given.arguments, []
        if self._specials.search(repr([messages, arguments])):
            messages, arguments = self._hidden(messages), self._hidden(arguments)
            text = self._text(template, messages, arguments)
            if text.translate(self._show) != shown:
                raise MaskUnknown("the template acts on a special token that a message spells")
            hidden = re.finditer(f"[{''.join(self._hide.values())}]", text)
            guards = [each.span() for each in hidden]
        if self._train_on == "all":
            return Rendered(shown, [(0, len(shown))], guards, lost_reasoning)
        if not any(trained):
            return _ONLY_CONTEXT
        spans = self._turns[template].spans(messages, trained, arguments, text)
        return Rendered(shown, spans, guards, lost_reasoning) if spans else _SILENT

    def _has_something_to_train_on(self, given: Conversation) -> bool:
        """For --train-on last, it also makes the earlier turns context."""
        if self._train_on == "all":
            return bool(given.messages)
        if self._train_on == "last":
            turns = [n for n, each in enumerate(given.messages) if each["role"] == "assistant"]
            for number in turns[:-1]:
                given.trained[number] = False
        return any(map(says_something, compress(given.messages, given.trained)))

    def rendered(self, given: Conversation) -> Rendered | Fault:
        """Call this within `limits`."""
        self.limits.next_conversation(len(given.messages))
        if not self._has_something_to_train_on(given):
            return _SILENT
        has_tools = self._has_default_tools or given.arguments.get("tools")
        template = (has_tools and self._templates.get("tool_use")) or self._templates["default"]
        try:
            return self._plainly(template, given) or self._in_full(template, given)
        except ValueError as why:
            return Fault(NOT_TEXT, str(why), "Mend the record")
        except Rejected as why:
            cause = f"the chat template rejects it: {why!s:.200}"
            return Fault(CHAT_REJECTED, cause, "Mend the record")
        except _Maimed as what:
            cause = f"the chat template drops {what}"
            return Fault(CHAT_REJECTED, cause, "Pass a --chat-template that prints them")
        except (MaskUnknown, RecursionError) as why:
            cause = f"its mask cannot be known: {why}"
            return Fault(MASK_UNKNOWN, cause, "Pass another --chat-template")
