"""Jinja's sandbox, set up as `transformers` does it for chat templates."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from types import BuiltinMethodType
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from dist_prep.errors import UsageError

_GENERATION = re.compile(r"(\{%[-+]?\s*)generation\b")
_OF_A_DICT = frozenset(dir(dict))
_FORMATTING = ("format", "format_map")  # the sandbox puts its own in their place


class _Generator(CodeGenerator):
    """A message's own field is read with no call, as the sandbox would read it."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        if node.attr in _OF_A_DICT or not isinstance(node.node, nodes.Name):
            super().visit_Getattr(node, frame)
            return
        name = repr(node.attr)
        self.write(f"(held[{name}] if type(held := ")
        self.visit(node.node, frame)
        self.write(f") is dict and {name} in held else environment.getattr(held, {name}))")


class _Sandbox(ImmutableSandboxedEnvironment):
    """The same rules, not applied anew at each attribute and call: that is most of the time."""

    code_generator_class = _Generator

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._allowed: dict[type, set[str]] = {str: set(), LoopContext: set(), Namespace: set()}

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        safe = super().is_safe_attribute(obj, attr, value)
        if safe and type(obj) in self._allowed and attr not in _FORMATTING:
            self._allowed[type(obj)].add(attr)
        return safe

    def getattr(self, obj: Any, attribute: str) -> Any:
        if (kind := type(obj)) is dict and attribute not in _OF_A_DICT:
            return obj[attribute] if attribute in obj else self.undefined(None, obj, attribute)
        if attribute in self._allowed.get(kind, ()):
            try:
                return getattr(obj, attribute)
            except AttributeError:  # another namespace had it
                pass
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if (
            type(function) is BuiltinMethodType
            and type(function.__self__) is str
            and function.__name__ not in _FORMATTING
            and len(keywords) == ("_loop_vars" in keywords)
        ):
            return function(*args)
        return super().call(context, function, *args, **keywords)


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


def _generation(text: str, marks: str = "") -> str:
    return f"{marks[0]}{text}{marks[1]}" if marks and text else text


def has_generation_marks(source: str) -> bool:
    return bool(_GENERATION.search(source))


def compiled(source: str, date: str, raise_exception: Callable[[str], Any]) -> Callable[..., str]:
    """The function that renders a template.

    Its keyword `generation_marks` gives two characters to put around each generation block.
    """
    sandbox = _Sandbox()
    sandbox.filters |= {"tojson": _tojson, "generation": _generation}
    sandbox.globals |= {
        "raise_exception": raise_exception,
        "strftime_now": datetime.fromisoformat(date).strftime,
    }
    source = _GENERATION.sub(r"\1filter generation(generation_marks)", source)
    source = re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endfilter", source)
    try:
        template = sandbox.from_string(source)
    except TemplateSyntaxError as error:
        raise UsageError(
            f"the chat template is not Jinja: line {error.lineno}: {error.message}. Mend it."
        ) from None
    template.globals = dict(template.globals)  # each rendering copies it, and a ChainMap is slow
    return template.render
