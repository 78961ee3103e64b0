"""From what a record holds to a conversation in the form that chat templates expect.

Each function raises ValueError, with a message for the user, if the record has no such form.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dist_prep.inputs.fields import texts_in

Message = dict[str, Any]
Messages = list[Message]

# The fields of a record that belong to its conversation, beside the messages.
_BESIDE_THE_MESSAGES = ("tools", "system", "chat_template_kwargs")
REASONING = ("reasoning_content", "thinking", "reasoning")
_ROLES = {"human": "user", "observation": "tool", "function": "tool"} | dict.fromkeys(
    ("gpt", "chatgpt", "bot", "bing", "bard"), "assistant"
)
PLAIN_ROLES = ("user", "assistant", "system")
_NOT_ARGUMENTS = ("messages", "add_generation_prompt")


@dataclass(slots=True)
class Conversation:
    messages: Messages
    trained: list[bool]  # for each message; only an assistant's can be
    arguments: dict[str, Any]  # for the template: any tools, and the record's own keywords


def fields_beside(keys: Sequence[str]) -> dict[str, str]:
    """The fields that belong to the messages under some keys, each with its own last name.

    For `x.m` they are `system` and so on, and then `x.system` and so on, which count for more.
    """
    holders = dict.fromkeys(["", *(key[: key.rfind(".") + 1] for key in keys)])
    return {holder + name: name for holder in holders for name in _BESIDE_THE_MESSAGES}


def from_json_text(value: Any) -> Any:
    """Tables often keep nested values as JSON."""
    is_json = isinstance(value, str) and value.lstrip()[:1] in ("[", "{")
    return json.loads(value) if is_json else value


def as_messages(value: Any) -> list[Any] | None:
    """A field's list of messages, or None if the field holds something else, such as a text."""
    if isinstance(value, str) and value.lstrip()[:2] in ("[{", "[\n", "[ "):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    first = value[0] if type(value) is list and value else None
    names = first.keys() if type(first) is dict else set()
    is_message = {"from", "value"} <= names or (
        "role" in names and names & {"content", "tool_calls"}
    )
    return value if is_message else None


def _joined_parts(parts: list[Any]) -> Message:
    """The fields that a list of parts stands for."""
    fields = {"content": ""}
    for part in parts:
        part = part if type(part) is dict else {"text": part}
        kind = part.get("type")
        name = "reasoning_content" if kind in REASONING else "content"
        if type(text := part.get("text", part.get(kind))) is not str:
            raise ValueError("a message has a part that is not text")
        fields[name] = fields.get(name, "") + text
    return fields


def _as_tool_calls(value: Any) -> list[dict[str, Any]]:
    """From a `function_call`, which is one call or a list of them."""
    calls = from_json_text(value)
    calls = calls if isinstance(calls, list) else [calls]
    if not all(type(each) is dict and "name" in each for each in calls):
        raise ValueError('a "function_call" is not JSON with a "name" and "arguments"')
    return [{"type": "function", "function": each} for each in calls]


def _is_trained(message: Message) -> bool:
    """Takes the fields that say so out of the message."""
    weight, train = message.pop("weight", 1), message.pop("train", True)
    if weight not in (0, 1) or train not in (False, True):
        raise ValueError(
            'a message has a "weight" other than 0 or 1, or a "train" that is no boolean'
        )
    return bool(weight and train)


def _clean(given: Any) -> tuple[Message, bool]:
    """The message, and whether its own fields let it be trained on."""
    given = from_json_text(given)
    if type(given) is not dict or type(given.get("role") or given.get("from")) is not str:
        raise ValueError('a message is not an object with a "role" or a "from"')
    message = {name: value for name, value in given.items() if value is not None}
    if "role" not in message:
        message["role"] = message.pop("from")
        if "value" in message:
            message["content"] = message.pop("value")
    message["role"] = _ROLES.get(message["role"], message["role"])
    if message["role"] == "function_call":
        calls = _as_tool_calls(message.get("content"))
        message |= {"role": "assistant", "content": "", "tool_calls": calls}
    elif "function_call" in message and "tool_calls" not in message:
        message["tool_calls"] = _as_tool_calls(message.pop("function_call"))
    if isinstance(message.get("content"), list):
        message |= _joined_parts(message["content"])
    if message["role"] in PLAIN_ROLES and not isinstance(message.get("content", ""), str):
        raise ValueError(f'the "content" of a message of the {message["role"]} is not text')
    if calls := from_json_text(message.pop("tool_calls", None)):
        message["tool_calls"] = calls
        if type(calls) is not list or not all(type(each) is dict for each in calls):
            raise ValueError('"tool_calls" is not a list of objects')
    if reasonings := [message[name] for name in REASONING if name in message]:
        reasoning = next(filter(None, reasonings), "")
        if not isinstance(reasoning, str):
            raise ValueError("a message's reasoning is not text")
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}
    return message, _is_trained(message)


def _arguments_of(record: dict[str, Any]) -> dict[str, Any]:
    arguments = {}
    if tools := from_json_text(record.get("tools")):
        arguments["tools"] = list(map(from_json_text, tools if type(tools) is list else [tools]))
        if not all(type(each) is dict for each in arguments["tools"]):
            raise ValueError('"tools" is not a list of objects')
    if keywords := from_json_text(record.get("chat_template_kwargs")):
        if type(keywords) is not dict or any(name in keywords for name in _NOT_ARGUMENTS):
            raise ValueError('"chat_template_kwargs" is not an object of options for the template')
        arguments |= keywords
    return arguments


def conversation_of(given: list[Any], record: dict[str, Any], context: int = 0) -> Conversation:
    """`given` are a record's messages. The first `context` of them are not trained on."""
    messages, trained = [], []
    for place, message in enumerate(given):
        is_plain = type(message) is dict and len(message) == 2 and "role" in message
        is_wanted = True
        if (
            not is_plain
            or message["role"] not in PLAIN_ROLES
            or type(message.get("content")) is not str
        ):
            message, is_wanted = _clean(message)
        messages.append(message)
        trained.append(is_wanted and place >= context and message["role"] == "assistant")
    system = record.get("system")
    if system and isinstance(system, str) and messages and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
        trained.insert(0, False)
    return Conversation(messages, trained, _arguments_of(record))


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """The part of a call, or of a tool's description, that has its name."""
    inner = call.get("function")
    return inner if type(inner) is dict else call


def with_function(call: dict[str, Any], **changes: Any) -> dict[str, Any]:
    function = function_of(call)
    return function | changes if function is call else call | {"function": function | changes}


def with_arguments_as(message: Message, *, text: bool) -> Message:
    """The message with the arguments of its calls as JSON text, or else as objects."""
    calls = []
    for call in message["tool_calls"]:
        given = function_of(call).get("arguments")
        if text and isinstance(given, dict):
            call = with_function(call, arguments=json.dumps(given, ensure_ascii=False))
        elif not text and isinstance(given, str):
            try:
                call = with_function(call, arguments=json.loads(given) if given.strip() else {})
            except ValueError:
                raise ValueError('the "arguments" of a tool call are not JSON') from None
        calls.append(call)
    return message | {"tool_calls": calls}


def says_something(message: Message) -> bool:
    return bool(message.get("content", "").strip() or message.get("tool_calls"))


def _values_in(value: Any) -> Iterator[str]:
    """Also its numbers, and the values of JSON that it keeps as text."""
    waiting = [value]
    while waiting:
        with suppress(ValueError, RecursionError):
            value = waiting.pop()
            value = from_json_text(value)
        if isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif value is not None:
            yield str(value)


_SAID_OR_NO_TEXT = {*REASONING, "content", "tool_calls", "role", "name", "id", "tool_call_id"}


def values_of(message: Message) -> Iterator[str]:
    """What a message says: its reasoning, its content, its calls and any further fields."""
    yield from islice(filter(None, map(message.get, REASONING)), 1)
    content = message.get("content")
    yield from [content or ""] if message["role"] in PLAIN_ROLES else _values_in(content)
    for call in map(function_of, message.get("tool_calls") or ()):
        yield from _values_in([call.get("name"), call.get("arguments")])
    yield from texts_in([each for name, each in message.items() if name not in _SAID_OR_NO_TEXT])
