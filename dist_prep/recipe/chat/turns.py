"""Where the assistant writes in a rendered conversation.

The message before each of the assistant's turns gets a marker at its end, and the conversation is
rendered again. Without the markers, that rendering must equal the plain one. So each turn is known
to lie between two places. There, a template's own generation marks say what is trained on. If it
has none, a turn runs from the end of the generation prompt to its closing special token.
"""

import os
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, compress, groupby
from typing import Any, NamedTuple

from dist_prep.encoders.markup import Spans
from dist_prep.errors import UsageError
from dist_prep.recipe.chat.messages import Message, Messages
from dist_prep.recipe.chat.template import (
    CALL,
    QUESTION,
    Arguments,
    ChatTemplate,
    MaskUnknown,
    Rejected,
)

_MARKER = re.compile("\U0010fff0(\\d+)\U0010fff1")
_GENERATION_MARKS = "\U0010fff3\U0010fff4"
# A generation prompt may open the reasoning, or close it, in a way that no stored turn shows.
_PREFILL = re.compile(
    r"(<think>\s*(</think>\s*)?|</think>|<\|channel>thought\n(<channel\|>)?| +)\Z"
)
_NO_REASONING = "</think>"  # with no <think> before it
_RESULTS_INSIDE = "<|tool_response>"  # Gemma 4 puts a tool's results inside the turn that calls it
_CALL_ENDS = ("<|eom_id|>", "<|call|>", "<|observation|>", _RESULTS_INSIDE)
_PROBE = [
    {"role": role, "content": word}
    for role, word in zip(("user", "assistant") * 2, ("Qa", "Xb", "Qc", "Xd"), strict=True)
]


class _Run(NamedTuple):
    """Some messages of the assistant that follow each other, and the text that they lie in."""

    messages: range
    start: int
    stop: int
    question: int | None  # the user's last message before them


def _with_marker(value: Any, number: int) -> Any:
    """The marker stands before any trailing space, so that trimming works as without it."""
    if isinstance(value, str):
        end = len(value.rstrip())
        return f"{value[:end]}\U0010fff0{number}\U0010fff1{value[end:]}"
    if isinstance(value, dict) and value:  # a tool's result: its last key takes the marker
        *others, (name, last) = value.items()
        return dict([*others, (_with_marker(name, number), last)])
    return value


def _marked(message: Message, number: int) -> Message:
    if message["role"] == "assistant" or "content" not in message:
        return message
    return message | {"content": _with_marker(message["content"], number)}


class Turns(ABC):
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

    def ending(self, messages: Messages) -> str:
        """What must follow the rendering, so that its last turn has an end."""
        return ""

    @abstractmethod
    def spans(
        self, messages: Messages, trained: Sequence[bool], arguments: Arguments, text: str
    ) -> Spans:
        """Those of the trained messages in `text`, which is the rendering with its `ending`."""

    def _runs(self, messages: Messages, arguments: Arguments, text: str) -> Iterator[_Run]:
        marked = [_marked(message, number) for number, message in enumerate(messages)]
        parts = _MARKER.split(self._template.render(marked, arguments) + self.ending(messages))
        if "".join(parts[::2]) != text:
            raise MaskUnknown("the template rewrites a message in a way that cannot be followed")
        places = list(accumulate(map(len, parts[:-1:2])))
        ends, question = dict(zip(map(int, parts[1::2]), places, strict=True)), None
        for role, group in groupby(range(len(messages)), lambda n: messages[n]["role"]):
            first, *more = group
            if role == "user":
                question = first + len(more)
            if role != "assistant":
                continue
            if first and first - 1 not in ends:
                raise MaskUnknown("the message before an assistant's turn is not in the rendering")
            start = ends[first - 1] if first else 0
            later = bisect_right(places, start)
            stop = places[later] if later < len(places) else len(text)
            yield _Run(range(first, first + 1 + len(more)), start, stop, question)


class _ByMarks(Turns):
    def spans(
        self, messages: Messages, trained: Sequence[bool], arguments: Arguments, text: str
    ) -> Spans:
        marked = self._template.render(
            messages, arguments | {"generation_marks": _GENERATION_MARKS}
        )
        parts = re.split(f"[{_GENERATION_MARKS}]", marked)
        if "".join(parts) != text or len(parts) % 2 == 0:
            raise MaskUnknown("the template changes what its generation marks enclose")
        places = list(accumulate(map(len, parts[:-1])))
        starts, everything = places[::2], list(zip(places[::2], places[1::2], strict=True))
        if sum(trained) == sum(each["role"] == "assistant" for each in messages):
            return everything
        found: Spans = []
        for run in self._runs(messages, arguments, text):
            inside = everything[bisect_left(starts, run.start) : bisect_left(starts, run.stop)]
            wanted = [trained[number] for number in run.messages]
            if any(wanted) != all(wanted) and len(inside) != len(wanted):
                raise MaskUnknown("the assistant's turn cannot be told from the one after it")
            found += inside if all(wanted) else compress(inside, wanted)
        return found


class _ByTokens(Turns):
    def __init__(self, template: ChatTemplate, specials: re.Pattern[str]) -> None:
        """Learns the header, and the tokens that close a turn."""
        super().__init__(template)
        text, asked = template.render(_PROBE, {}), template.render([QUESTION], {}, prompt=True)
        if not re.search("Qa.*Xb.*Qc.*Xd", text, re.DOTALL):
            raise MaskUnknown("it does not print every message")
        tail, lead = (each.rpartition("Qa")[2] for each in (template.render([QUESTION], {}), asked))
        self._prompt = lead[len(os.path.commonprefix([tail, lead])) :]  # noqa: RUF071
        self._header = _PREFILL.sub("", self._prompt)
        self._endings = "", ""  # after an answer, and after a call
        closers = self._learn_closers(text, specials)
        closers += filter(specials.fullmatch, _CALL_ENDS)
        self._closers = re.compile("|".join(map(re.escape, closers)))
        self._results_inside = False
        with suppress(Rejected):
            calling = template.render([QUESTION, CALL, {"role": "tool", "content": "Qr"}], {})
            self._results_inside = _RESULTS_INSIDE in closers and _RESULTS_INSIDE in calling
        whole = text + self.ending(_PROBE)
        start = self.spans(_PROBE, [False, True] * 2, {}, whole)[0][0]
        if tail == lead and text[start : text.index("Xb")].strip():
            raise MaskUnknown("it has no generation prompt to tell the assistant's header by")

    def _learn_closers(self, text: str, specials: re.Pattern[str]) -> list[str]:
        inner, last = (text.partition(word)[2].lstrip() for word in ("Xb", "Xd"))
        ends = [found for each in (inner, last) if (found := specials.match(each))]
        if ends and not last and self._header:
            # As in GLM, the token that opens the next turn is also the one that stops this one.
            after_call = next(filter(specials.fullmatch, ["<|observation|>"]), ends[0][0])
            self._endings = ends[0][0], after_call
            return [ends[0][0], *filter(specials.fullmatch, ["<|system|>"])]
        if len(ends) < 2:
            raise MaskUnknown("no special token of this tokenizer ends the assistant's turn")
        # Some close the message, and then the turn with a second token.
        seconds = [specials.match(end.string, end.end()) for end in ends]
        names = {each[0] if each else "" for each in seconds}
        if len(names) == 1 and "end" in min(names).lower():
            return list(names)
        return [end[0] for end in ends]

    def ending(self, messages: Messages) -> str:
        if not self._endings[0] or messages[-1]["role"] != "assistant":
            return ""
        return self._endings[bool(messages[-1].get("tool_calls"))]

    def _before(self, messages: Messages, run: _Run) -> Messages:
        """The few earlier messages that a generation prompt depends on. All would be quadratic."""
        first = since = run.messages.start
        while since and messages[since - 1]["role"] != "assistant":
            since -= 1
        opening = {0} if messages[0]["role"] == "system" else set()
        if run.question is not None and run.question >= since:
            numbers = opening | {*range(since, first)}
        else:  # a tool's results follow their call
            numbers = opening | {run.question or 0, *range(max(since - 1, 0), first)}
        some = [_marked(messages[number], number) for number in sorted(numbers)]
        if self._results_inside:  # a call's own text would come after its results
            some = [each | {"content": ""} if each.get("tool_calls") else each for each in some]
        return some

    def _after_prompt(self, messages: Messages, run: _Run, arguments: Arguments, text: str) -> int:
        if not run.messages.start:
            return self._after_header(text, 0, run.stop)
        before = self._before(messages, run)
        asked = _MARKER.split(self._template.render(before, arguments, prompt=True))
        if asked[-2:-1] == [str(run.messages.start - 1)]:
            for lead in asked[-1], _PREFILL.sub("", asked[-1]):
                if text.startswith(lead, run.start):
                    end = run.start + len(lead)
                    is_bare = text.startswith(_NO_REASONING, end) and "<think>" not in lead
                    # GLM's marked templates train on it, and DeepSeek's do not.
                    return end + len(_NO_REASONING) if is_bare and not self._endings[0] else end
        raise MaskUnknown("the template's generation prompt is not how this turn begins")

    def _after_header(self, text: str, at: int, limit: int) -> int:
        if not self._header or (found := text.find(self._header, at, limit)) < 0:
            raise MaskUnknown("an assistant's turn has no header")
        return found + len(self._prompt if text.startswith(self._prompt, found) else self._header)

    def _without_headers(self, text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
        while (found := text.find(self._header, start, stop)) >= 0:
            if end := len(text[start:found].rstrip()):
                yield start, start + end
            start = found + len(self._header)
        yield start, stop

    def spans(
        self, messages: Messages, trained: Sequence[bool], arguments: Arguments, text: str
    ) -> Spans:
        found: Spans = []
        for run in self._runs(messages, arguments, text):
            wanted = [trained[number] for number in run.messages]
            if not any(wanted):
                continue
            start = self._after_prompt(messages, run, arguments, text)
            stops = [each.end() for each in self._closers.finditer(text, start, run.stop)]
            if not stops or (len(wanted) > 1 and len(stops) != len(wanted)):
                raise MaskUnknown("the end of an assistant's turn cannot be found")
            if len(wanted) > 1:
                starts = [start, *(self._after_header(text, at, run.stop) for at in stops[:-1])]
                found += compress(zip(starts, stops, strict=True), wanted)
            elif self._results_inside and messages[run.messages.start - 1]["role"] == "tool":
                found += self._without_headers(text, start, stops[-1])
            elif all(self._goes_on(text, stop, run.stop) for stop in stops[:-1]):
                found.append((start, stops[-1]))
            else:
                raise MaskUnknown("the assistant's turn cannot be told from the one after it")
        return found

    def _goes_on(self, text: str, at: int, limit: int) -> bool:
        """Whether the assistant's header follows, as between its reasoning and its answer."""
        return bool(self._header) and text[at:limit].lstrip().startswith(self._header.lstrip())


def turns_for(template: ChatTemplate, specials: re.Pattern[str]) -> Turns:
    """Refuses a template whose turns cannot be told."""
    try:
        return _ByMarks(template) if template.has_marks else _ByTokens(template, specials)
    except (Rejected, MaskUnknown) as why:
        raise UsageError(
            f"the assistant's tokens cannot be told with this chat template: {why}. Pass "
            "another --chat-template, or --train-on all."
        ) from None
