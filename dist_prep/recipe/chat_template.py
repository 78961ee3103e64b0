"""A chat template, rendered as `transformers` does, and where the assistant writes in the result.

The message before each of the assistant's turns gets a marker at its end. What the template prints
from there up to a generation prompt's end is the header. The turn runs from the header to its
closing special token. The rendering without the markers must equal the plain one.
"""

import json
import os
import re
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate, groupby
from typing import Any, NoReturn

from dist_prep.encoders.markup import Spans
from dist_prep.errors import UsageError

Messages = list[dict[str, Any]]
_MARKER = re.compile("\U0010fff0(\\d+)\U0010fff1")
_THINKING = re.compile(r"(<think>\s*(</think>\s*)?| +)\Z")  # a prompt may open what no turn shows
_CALL_ENDS = ("<|eom_id|>", "<|call|>")  # these close a turn that calls a tool


class Rejected(Exception):
    """The template raised."""


class MaskUnknown(Exception):
    """Why the assistant's part of a rendering cannot be told."""


def _raise(message: str) -> NoReturn:
    raise Rejected(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _compiled(source: str, date: str) -> Callable[..., str]:
    from jinja2 import TemplateSyntaxError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = _tojson
    sandbox.globals |= {
        "raise_exception": _raise,
        "strftime_now": datetime.fromisoformat(date).strftime,
    }
    source = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", source)
    try:
        return sandbox.from_string(
            re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", source)
        ).render
    except TemplateSyntaxError as error:
        raise UsageError(
            f"the chat template is not Jinja: line {error.lineno}: {error.message}. Mend it."
        ) from None


def _marked(message: dict[str, Any], number: int) -> dict[str, Any]:
    """The marker stands before any trailing space, so that trimming works as without it."""
    if message["role"] == "assistant" or not isinstance(text := message.get("content"), str):
        return message
    end = len(text.rstrip())
    return message | {"content": f"{text[:end]}\U0010fff0{number}\U0010fff1{text[end:]}"}


class ChatTemplate:
    def __init__(
        self, source: str, tokens: dict[str, str], date: str, specials: re.Pattern[str]
    ) -> None:
        self._render, self._tokens, self._specials = _compiled(source, date), tokens, specials

    def render(self, messages: Messages, tools: Any = None, *, prompt: bool = False) -> str:
        try:
            return self._render(
                messages=messages,
                tools=tools,
                documents=None,
                add_generation_prompt=prompt,
                **self._tokens,
            )
        except (Rejected, MemoryError):
            raise
        except Exception as error:
            raise Rejected(f"{type(error).__name__}: {error}") from None

    def learn(self) -> None:
        """Find the header and the tokens that close a turn, or refuse the template."""
        roles, words = ("user", "assistant") * 2, ("Qa", "Xb", "Qc", "Xd")
        probe: Messages = [{"role": r, "content": w} for r, w in zip(roles, words, strict=True)]
        try:
            text, asked = self.render(probe), self.render(probe[:1], prompt=True)
            if not re.search(".*".join(words), text, re.DOTALL):
                raise MaskUnknown("it does not print every message")
            tail, lead = (each.rpartition("Qa")[2] for each in (self.render(probe[:1]), asked))
            self._header = _THINKING.sub("", lead[len(os.path.commonprefix([tail, lead])) :])  # noqa: RUF071
            ends = [self._specials.match(text.partition(word)[2].lstrip()) for word in words[1::2]]
            if not all(ends):
                raise MaskUnknown("no special token of this tokenizer ends the assistant's turn")
            closers = [end[0] for end in ends if end] + list(
                filter(self._specials.fullmatch, _CALL_ENDS)
            )
            self._closers = re.compile("|".join(map(re.escape, closers)))
            start = self.turns(probe, None, text)[0][0]
            if tail == lead and text[start : text.index("Xb")].strip():
                raise MaskUnknown("it has no generation prompt to tell the assistant's header by")
        except (Rejected, MaskUnknown) as why:
            raise UsageError(
                f"the assistant's tokens cannot be told with this chat template: {why}. Pass "
                "another --chat-template, or --train-on all."
            ) from None

    def _lead(self, marked: Messages, tools: Any, text: str, at: int) -> int:
        """Where the header ends that follows the last of these messages, which ends at `at`."""
        asked = _MARKER.split(self.render(marked, tools, prompt=True))
        if asked[-2:-1] == [str(len(marked) - 1)]:
            for lead in (asked[-1], _THINKING.sub("", asked[-1])):
                if text.startswith(lead, at):
                    return at + len(lead)
        raise MaskUnknown("the template's generation prompt is not how this turn begins")

    def _after_header(self, text: str, at: int, limit: int) -> int:
        if (found := text.find(self._header, at, limit)) < 0 or not (at or self._header):
            raise MaskUnknown("an assistant's turn has no header")
        return found + len(self._header)

    def turns(self, messages: Messages, tools: Any, text: str) -> Spans:
        """What the assistant writes in `text`, which is their rendering."""
        marked = [_marked(message, number) for number, message in enumerate(messages)]
        parts = _MARKER.split(self.render(marked, tools))
        if "".join(parts[::2]) != text:
            raise MaskUnknown("the template rewrites a message in a way that cannot be followed")
        places = list(accumulate(map(len, parts[:-1:2])))
        ends, spans = dict(zip(map(int, parts[1::2]), places, strict=True)), list[tuple[int, int]]()
        for ours, group in groupby(
            range(len(messages)), lambda n: messages[n]["role"] == "assistant"
        ):
            if not ours:
                continue
            first, *more = group
            if first and first - 1 not in ends:
                raise MaskUnknown("the message before an assistant's turn is not in the rendering")
            at = ends[first - 1] if first else 0
            limit = next((place for place in places if place > at), len(text))
            start = (
                self._lead(marked[:first], tools, text, at)
                if first
                else self._after_header(text, 0, limit)
            )
            stops = [found.end() for found in self._closers.finditer(text, start, limit)]
            if not stops or (more and len(stops) != 1 + len(more)):
                raise MaskUnknown("the end of an assistant's turn cannot be found")
            stops = stops if more else stops[-1:]
            starts = [start, *(self._after_header(text, stop, limit) for stop in stops[:-1])]
            spans += zip(starts, stops, strict=True)
        return spans
