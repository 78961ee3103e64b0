"""A chat template, rendered as `transformers` does it."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

from dist_prep.recipe.chat.limits import Excessive
from dist_prep.recipe.chat.messages import Messages, with_arguments_as

Arguments = dict[str, Any]
_LONGEST = 256 << 20  # characters of one rendering
_LONGEST_PROBE = 1 << 20
# Messages with odd texts, which are rendered to learn what a template prints.
QUESTION = {"role": "user", "content": "Qa"}
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {"type": "function", "id": "abcdefghi", "function": {"name": "f", "arguments": {"k": "Xv"}}}
    ],
}


class Rejected(Exception):
    """The template raised."""


class MaskUnknown(Exception):
    """Why the assistant's part of a rendering cannot be told."""


def _raise(message: str) -> NoReturn:
    raise Rejected(message)


class ChatTemplate:
    def __init__(self, source: str, defaults: Arguments, date: str) -> None:
        """`defaults` are the special tokens that it may print, and the user's arguments."""
        from dist_prep.recipe.chat import sandbox  # Jinja is slow to import

        self._render = sandbox.compiled(source, date, _raise)
        self._defaults = {"tools": None, "documents": None} | defaults
        self.has_marks = sandbox.has_generation_marks(source)
        with suppress(Rejected):
            if len(self.render([QUESTION], {})) > _LONGEST_PROBE:
                raise Excessive("prints over a megabyte for one short message")

    def render(self, messages: Messages, arguments: Arguments, *, prompt: bool = False) -> str:
        given = self._defaults | arguments if arguments else self._defaults
        try:
            text = self._render(given, messages=messages, add_generation_prompt=prompt)
        except (Rejected, MemoryError):
            raise
        except Exception as error:
            raise Rejected(f"{type(error).__name__}: {error}") from None
        if len(text) > _LONGEST:
            raise Excessive(f"prints {len(text):,} characters for one conversation")
        return text

    def _prints_arguments(self, *, text: bool) -> bool:
        with suppress(Rejected):
            printed = self.render([QUESTION, with_arguments_as(CALL, text=text)], {})
            return "Xv" in printed and "{'k'" not in printed  # that is Python's spelling, not JSON
        return False

    @cached_property
    def wants_arguments_as_text(self) -> bool:
        return not self._prints_arguments(text=False) and self._prints_arguments(text=True)
