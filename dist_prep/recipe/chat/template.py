"""A chat template, rendered as `transformers` does, and where the assistant writes in the result.

The message before each of the assistant's turns gets a marker at its end. What the template prints
from there up to a generation prompt's end is the header. The turn runs from the header to its
closing special token. The rendering without the markers must equal the plain one.
"""

import os
import re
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


def _with_marker(value: Any, number: int) -> Any:
    """The marker stands before any trailing space, so that trimming works as without it."""
    if isinstance(value, str):
        end = len(value.rstrip())
        return f"{value[:end]}\U0010fff0{number}\U0010fff1{value[end:]}"
    if isinstance(value, dict) and value:  # a tool's result: its last key takes the marker
        *others, (name, last) = value.items()
        return dict([*others, (_with_marker(name, number), last)])
    return value


def _marked(message: dict[str, Any], number: int) -> dict[str, Any]:
    if message["role"] == "assistant" or "content" not in message:
        return message
    return message | {"content": _with_marker(message["content"], number)}


class ChatTemplate:
    def __init__(
        self, source: str, tokens: dict[str, str], date: str, specials: re.Pattern[str]
    ) -> None:
        from dist_prep.recipe.chat.sandbox import compiled  # Jinja is slow to import

        self._render = compiled(source, date, _raise)
        self._tokens, self._specials = tokens, specials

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
            closers = [end[0] for end in ends if end]
            # Some close the message, and then the turn with a second token.
            seconds = [self._specials.match(end.string, end.end()) for end in ends if end]
            names = {each[0] if each else "" for each in seconds}
            if len(names) == 1 and "end" in min(names).lower():
                closers = list(names)
            closers += filter(self._specials.fullmatch, _CALL_ENDS)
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
        if not self._header or (found := text.find(self._header, at, limit)) < 0:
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
            if not more and not all(
                self._header and text[stop:limit].lstrip().startswith(self._header.lstrip())
                for stop in stops[:-1]
            ):
                raise MaskUnknown("the assistant's turn cannot be told from the one after it")
            stops = stops if more else stops[-1:]
            starts = [start, *(self._after_header(text, stop, limit) for stop in stops[:-1])]
            spans += zip(starts, stops, strict=True)
        return spans
