"""From what a record holds to messages in the form that chat templates expect."""

import json
from typing import Any

_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "observation": "tool"}


def from_json_text(value: Any) -> Any:
    """Tables often keep nested values as JSON."""
    return json.loads(value) if isinstance(value, str) and value.lstrip()[:1] == "[" else value


def clean_message(given: Any) -> dict[str, Any]:
    if type(given) is not dict or type(given.get("role") or given.get("from")) is not str:
        raise ValueError('a message is not an object with a "role" or a "from"')
    if len(given) == 2 and type(given.get("content")) is str and "role" in given:
        return given
    # A table gives every message all the fields that any has.
    message = {name: v for name, v in given.items() if v is not None or name == "content"}
    if "role" not in message:
        role = message.pop("from")
        if role == "function_call":
            raise ValueError('a "function_call" message needs the form of "tool_calls"')
        message |= {"role": _ROLES.get(role, role), "content": message.pop("value", None)}
    if isinstance(parts := message.get("content"), list):
        texts: list[Any] = [each.get("text") if type(each) is dict else each for each in parts]
        if not all(type(text) is str for text in texts):
            raise ValueError("a message has a part that is not text")
        message["content"] = "".join(texts)
    return message


def is_trainable(message: dict[str, Any]) -> bool:
    return message["role"] == "assistant" and bool(
        str(message.get("content") or "").strip() or message.get("tool_calls")
    )
