"""Records that are a prompt and what follows it: conversations, completions and preference pairs.

A record has one answer for each of the job's keys. Only the answers are trained on. Without a field
for the prompt, a single answer is a whole conversation, and a pair's prompt is what both share.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from dist_prep.columns.documents import Documents, Per
from dist_prep.encoders.markup import Spans
from dist_prep.inputs.batch import Batch
from dist_prep.inputs.column import Column, to_column
from dist_prep.inputs.faults import NOT_TEXT, Fault
from dist_prep.inputs.fields import field_of, is_missing, texts_in
from dist_prep.recipe.chat.mask import NOTHING_TO_TRAIN_ON, Chat, Rendered
from dist_prep.recipe.chat.messages import (
    Conversation,
    as_messages,
    conversation_of,
    fields_beside,
    from_json_text,
    values_of,
)
from dist_prep.recipe.steps import Composed, Drops
from dist_prep.recipe.templates import rows_of_text

_PART_OF_ROLE = {"system": 0, "developer": 0, "assistant": 2}  # any other role asks
_SAME = Fault(NOTHING_TO_TRAIN_ON, "both answers of the pair are the same", "Remove it")
_EMPTY = Fault(NOTHING_TO_TRAIN_ON, "an answer is empty", "Remove it")


def _by_role(result: Rendered | Fault) -> tuple[str, str, str]:
    """A conversation's tools and system message, what is asked, and what is answered."""
    if isinstance(result, Fault):
        return "", "", ""
    if not result.messages:
        start = result.trained[0][0] if result.trained else len(result.text)
        return "", result.text[:start], result.text[start:]
    said: tuple[list[str], ...] = list(texts_in(result.tools)), [], []
    for message in result.messages:
        said[_PART_OF_ROLE.get(message["role"], 1)].extend(values_of(message))
    system, asked, answered = map("\n".join, said)
    return system, asked, answered


def _searched(result: Rendered | Fault) -> str:
    """Its values in their order, without the escapes with which a template prints some."""
    if isinstance(result, Fault):
        return ""
    said = (each for message in result.messages for each in values_of(message))
    return "\n".join([*texts_in(result.tools), *said]) if result.messages else result.text


def _parts(results: Sequence[Rendered | Fault]) -> list[Column]:
    rows = list(map(_by_role, results))
    return [to_column([row[part] for row in rows]) for part in range(3)]


def _composed(results: Sequence[Rendered | Fault], *, guarded: bool) -> Composed:
    texts: list[str | Fault] = []
    trained, guards, lost_reasoning = dict[int, Spans](), dict[int, Spans](), 0
    for at, each in enumerate(results):
        if isinstance(each, Fault):
            texts.append(each)
            continue
        texts.append(each.text)
        trained[at] = each.trained
        lost_reasoning += each.lost_reasoning
        if each.guards and guarded:
            guards[at] = each.guards
    return Composed(
        to_column(texts),
        Drops(counts=[lost_reasoning]),
        guards,
        trained,
        parts=lambda: _parts(results),
        searched=lambda: to_column(list(map(_searched, results))),
    )


def _by_key(rows: Sequence[Sequence[Rendered | Fault]], keys: int) -> list[list[Rendered | Fault]]:
    return [[row[key] for row in rows] for key in range(keys)]


class PlainAnswers:
    """Texts, which are joined to their prompt as they are."""

    def __init__(self, prompt: str | None, keys: Sequence[str]) -> None:
        self._prompt, self._keys = prompt, keys

    def _record(self, row: list[str]) -> list[Rendered | Fault]:
        if self._prompt:
            prompt, *answers = row
            texts, start = [prompt + answer for answer in answers], len(prompt)
        else:  # a space belongs to the word that follows it
            texts, start = row, len(os.path.commonprefix(row).removesuffix(" "))  # noqa: RUF071
        if len(texts) > 1 and texts[0] == texts[1]:
            return [_SAME, _SAME]
        # Without a field for the prompt, one answer may be the start of the other.
        is_empty = start in map(len, texts) if self._prompt else not all(texts)
        if is_empty:
            return [_EMPTY] * len(texts)
        return [Rendered(text, [(start, len(text))] if text[start:] else [], []) for text in texts]

    def __call__(self, batch: Batch) -> list[Composed]:
        count, fields = len(self._keys), [*filter(None, [self._prompt]), *self._keys]
        rows = [
            [row] * count if isinstance(row, Fault) else self._record(row)
            for row in rows_of_text(batch, fields)
        ]
        return [_composed(each, guarded=False) for each in _by_key(rows, count)]


def with_one_prompt(pair: list[Documents]) -> list[Documents]:
    """A token may span the prompt's end in one text of a pair. Then both answers start there."""
    starts, prompts = [each.bounds()[Per.TOKEN] for each in pair], []
    for documents, bounds in zip(pair, starts, strict=True):
        trained = np.append(np.flatnonzero(documents["mask"]), bounds[-1])
        prompts.append(
            np.minimum(trained[trained.searchsorted(bounds[:-1])], bounds[1:]) - bounds[:-1]
        )
    shared = np.minimum(*prompts)
    for documents, bounds, own in zip(pair, starts, prompts, strict=True):
        for at in np.flatnonzero(own > shared).tolist():
            documents["mask"][bounds[at] + shared[at] : bounds[at] + own[at]] = 1
    return pair


def _messages(value: Any, key: str, role: str | None) -> list[Any]:
    """A text stands for one message of `role`, if that is given."""
    if role and isinstance(value, str):
        return as_messages(value) or [{"role": role, "content": value}]
    if not isinstance(messages := from_json_text(value or []), list):
        raise ValueError(f"{json.dumps(key)} is not a list of messages")
    return messages


def _spoken(messages: list[Any]) -> list[tuple[str, Any]]:
    """Each message's role and content, however they are spelled."""
    return [(each["role"], each.get("content")) for each in conversation_of(messages, {}).messages]


def _after_prompt(prompt: list[Any], answer: list[Any]) -> tuple[list[Any], int]:
    """The whole conversation, and the length of its prompt. An answer may repeat the prompt."""
    asked, said = _spoken(prompt), _spoken(answer)
    if not said or said[0][0] not in ("system", "user"):
        return prompt + answer, len(prompt)
    for start in range(len(said)):  # the answer holds the prompt, perhaps after more of its own
        if said[start : start + len(asked)] == asked:
            return answer, start + len(asked)
    for start in range(1, len(asked)):  # it holds the prompt's end
        if asked[start:] == said[: len(asked) - start]:
            return prompt[:start] + answer, len(prompt)
    if said[0][0] == "user" and asked[-1:] and asked[-1][0] == "assistant":
        return prompt + answer, len(prompt)
    raise ValueError("an answer starts with a prompt of its own, which is not the record's")


class ChatAnswers:
    """Messages, which go through the chat template."""

    def __init__(self, prompt: str | None, keys: Sequence[str], chat: Chat, guarded: bool) -> None:
        self._prompt, self._keys, self._chat, self._guarded = prompt, keys, chat, guarded
        beside = fields_beside([*keys, *filter(None, [prompt])])
        self._nested = {field: name for field, name in beside.items() if field != name}

    def _whole(self, values: list[Any]) -> tuple[list[list[Any]], int]:
        """Each key's whole conversation, and how many of its messages are the prompt."""
        role = "assistant" if self._prompt else None
        answers = [_messages(*each, role) for each in zip(values, self._keys, strict=False)]
        if self._prompt:
            prompt = _messages(values[-1], self._prompt, "user")
            wholes, lengths = zip(*(_after_prompt(prompt, each) for each in answers), strict=True)
            return list(wholes), max(lengths)
        if len(answers) == 1:
            return answers, 0
        first, second = (conversation_of(each, {}).messages for each in answers)
        both = zip(first[:-1], second[:-1], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], both))
        if any(each and each[shared]["role"] != "assistant" for each in (first, second)):
            raise ValueError("the two conversations differ before the assistant answers")
        return answers, shared

    def _rendered(self, conversation: Conversation) -> Rendered | Fault:
        found = self._chat.rendered(conversation)
        if isinstance(found, Fault):
            return found
        return found._replace(
            messages=conversation.messages, tools=conversation.arguments.get("tools")
        )

    def _record(self, record: Any) -> list[Rendered | Fault]:
        values = [field_of(record, key) for key in (*self._keys, self._prompt) if key]
        for value in values:
            if isinstance(value, Fault):
                remedy = "Name the field with the messages in --chat"
                if self._prompt or len(self._keys) > 1:
                    remedy = "Name a field that the records have"
                return [replace(value, remedy=remedy) if is_missing(value) else value] * len(
                    self._keys
                )
        for field, name in self._nested.items():
            if not isinstance(value := field_of(record, field), Fault | None):
                record = record | {name: value}
        try:
            wholes, context = self._whole(values)
            conversations = [conversation_of(each, record, context) for each in wholes]
        except (ValueError, RecursionError) as error:
            return [Fault(NOT_TEXT, str(error), "Mend the record")] * len(self._keys)
        results = list(map(self._rendered, conversations))
        texts = [each.text for each in results if isinstance(each, Rendered)]
        return [_SAME, _SAME] if len(texts) == 2 and texts[0] == texts[1] else results

    def __call__(self, batch: Batch) -> list[Composed]:
        records = batch.values()
        with self._chat.limits.kept(batch.text_bytes):
            rows = list(map(self._record, records))
        return [_composed(each, guarded=self._guarded) for each in _by_key(rows, len(self._keys))]
