"""What a template leaves out of a conversation: tool calls, tools or reasoning.

Each such thing gets a tag, and the conversation is rendered once more to see which tags appear.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dist_prep.recipe.chat.messages import (
    PLAIN_ROLES,
    REASONING,
    Message,
    Messages,
    function_of,
    with_function,
)
from dist_prep.recipe.chat.template import QUESTION, Arguments, ChatTemplate, Rejected

_TAG = re.compile(r"Zq7x(\d+)qZ", re.IGNORECASE)  # in ASCII, since a template may escape the rest
_INLINE = re.compile(r"[^\s>](?=\s*</think>)")  # the last character of reasoning in the content


@dataclass
class Omissions:
    """Each has the numbers of the messages that lost it."""

    calls: set[int] = field(default_factory=set)
    tools: set[int] = field(default_factory=set)  # the description of a tool that they call
    reasoning: set[int] = field(default_factory=set)
    messages: set[int] = field(default_factory=set)  # those of an unusual role, trained or not


def _has_unusual_role(message: Message) -> bool:
    return message["role"] not in (*PLAIN_ROLES, "tool")


def may_have_omissions(message: Message, is_trained: bool) -> bool:
    if not is_trained:
        return _has_unusual_role(message)
    return len(message) > 2 or "content" not in message or "</think>" in message["content"]


class _Tags:
    def __init__(self) -> None:
        self.owners: list[tuple[set[int], set[int]]] = []  # where to add which messages, if lost

    def new(self, kind: set[int], *numbers: int) -> str:
        self.owners.append((kind, set(numbers)))
        return f"Zq7x{len(self.owners) - 1}qZ"


def _tagged_call(call: dict[str, Any], number: int, tags: _Tags, lost: Omissions) -> dict[str, Any]:
    function = function_of(call)
    changes: dict[str, Any] = {"name": f"{function.get('name')}{tags.new(lost.calls, number)}"}
    if isinstance(arguments := function.get("arguments"), dict) and arguments:
        (first, value), *others = arguments.items()
        changes["arguments"] = dict([(first + tags.new(lost.calls, number), value), *others])
    return with_function(call, **changes)


def _tagged(message: Message, number: int, tags: _Tags, lost: Omissions) -> Message:
    changes: dict[str, Any] = {}
    if calls := message.get("tool_calls"):
        changes["tool_calls"] = [_tagged_call(call, number, tags, lost) for call in calls]
    reasoning, content = message.get("reasoning_content"), message.get("content")
    if isinstance(reasoning, str) and reasoning.strip():
        tag = tags.new(lost.reasoning, number)
        changes |= {name: f"{message[name]}{tag}" for name in REASONING if name in message}
    elif isinstance(content, str) and (last := _INLINE.search(content)):
        tag = tags.new(lost.reasoning, number)
        changes["content"] = content[: last.end()] + tag + content[last.end() :]
    return message | changes


def _tagged_tools(tools: Any, callers: dict[Any, list[int]], tags: _Tags, lost: Omissions) -> Any:
    tagged = []
    for tool in tools:
        name = function_of(tool).get("name") if type(tool) is dict else None
        if isinstance(name, str) and name in callers:
            tool = with_function(tool, name=name + tags.new(lost.tools, *callers[name]))
        tagged.append(tool)
    return tagged


def omissions(
    template: ChatTemplate, messages: Messages, trained: list[bool], arguments: Arguments
) -> Omissions:
    tags, lost, tagged, callers = _Tags(), Omissions(), [], dict[Any, list[int]]()
    for number, message in enumerate(messages):
        if _has_unusual_role(message) and isinstance(content := message.get("content"), str):
            message = message | {"content": content + tags.new(lost.messages, number)}
        tagged.append(_tagged(message, number, tags, lost) if trained[number] else message)
        for call in (message.get("tool_calls") or ()) if trained[number] else ():
            callers.setdefault(str(function_of(call).get("name")), []).append(number)
    if callers and type(tools := arguments.get("tools")) is list:
        arguments = arguments | {"tools": _tagged_tools(tools, callers, tags, lost)}
    if tags.owners:
        printed = set(map(int, _TAG.findall(template.render(tagged, arguments))))
        for tag, (kind, numbers) in enumerate(tags.owners):
            if tag not in printed:
                kind.update(numbers)
    return lost


def keeps_last_reasoning(template: ChatTemplate, like: Message, arguments: Arguments) -> bool:
    """Whether it prints the reasoning of a last turn, if that is kept the way `like` keeps it."""
    answer = {"role": "assistant", "content": "<think>\nWhy\n</think>\n\nXb"}
    if like.get("reasoning_content"):
        answer = {"role": "assistant", "content": "Xb"} | dict.fromkeys(REASONING[:2], "Why")
    with suppress(Rejected):
        return not omissions(template, [QUESTION, answer], [False, True], arguments).reasoning
    return False
