"""The public surface as a flat dict of entries, and what a later surface may do to an earlier one.

surface.json was written by release 0.1.0 (064a649), with `python -m tests.release.surface`.
Only a release may write it again, and only when the tests pass against the old one.
"""

import argparse
import inspect
import json
import math
import struct
import tempfile
from pathlib import Path

import dist_prep
import dist_prep.loader
from dist_prep.cli.parser import build_parser
from tests.helpers import MISTRAL, tool, write_jsonl
from tests.release import disk

RELEASED = Path(__file__).with_name("surface.json")
PROTOCOLS = ("__len__", "__getitem__", "__iter__", "__bool__", "__enter__", "__exit__")
COUNTS = {None: (1, 1), "?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}


def parameters(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} > {'*' if each.kind is each.VAR_POSITIONAL else '**'}", {}
        elif each.name != "self":
            facts = {"required": True} if each.default is each.empty else {"default": each.default}
            if each.kind is not each.KEYWORD_ONLY:
                facts["position"] = position
            if each.kind is not each.POSITIONAL_ONLY:
                facts["keyword"] = True
            yield f"{name} > {each.name}", facts


def members(name, kind):
    yield name, {"kind": "class", "exception": issubclass(kind, Exception)}
    if issubclass(kind, Exception):
        return
    if kind.__init__ is not object.__init__:
        yield from parameters(name, kind.__init__)
    for each in sorted(getattr(kind, "__abstractmethods__", ())):
        yield f"{name} > override {each}", {"required": True}
    for each in dir(kind):
        if each in PROTOCOLS:
            yield f"{name}.{each}", {}
        elif not each.startswith("_"):
            member = getattr(kind, each)
            yield f"{name}.{each}", {"kind": "method" if callable(member) else "value"}
            if callable(member):
                yield from parameters(f"{name}.{each}", member)


def python_names():
    for module in (dist_prep, dist_prep.loader):
        for each in module.__all__:
            name, value = f"{module.__name__}.{each}", getattr(module, each)
            if inspect.isclass(value):
                yield from members(name, value)
            else:
                yield name, {"kind": "function"}
                yield from parameters(name, value)


def flags(name, parser):
    """Positionals go by their place. An absent default is the Python function's."""
    yield name, {"abbreviations": True} if parser.allow_abbrev else {}
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from flags(f"{name} {command}", inner)
            continue
        facts = {"nargs": action.nargs, "choices": action.choices and list(action.choices)}
        if action.required:
            facts["required"] = True
        elif action.default != argparse.SUPPRESS:
            facts["default"] = action.default
        else:
            facts["default"] = "(absent)"
        if isinstance(action, argparse._AppendAction):
            facts["repeats"] = True
        for spelling in action.option_strings or [f"positional {positionals.index(action)}"]:
            yield f"{name} > {spelling}", facts


def fields(name, value):
    """Programs unpack tuples, so those are pinned whole."""
    if isinstance(value, tuple):
        yield name, {"unpacks to": list(value._fields)}
        return
    for each in dir(value):
        if not each.startswith("_") and not callable(field := getattr(value, each)):
            yield f"{name}.{each}", {"type": type(field).__name__}


def keys(name, value):
    for each in value[:1] if isinstance(value, list) else ():
        yield from keys(f"{name}[]", each)
    for key, each in value.items() if isinstance(value, dict) else ():
        yield f"{name}[{key}]", {"type": type(each).__name__}
        yield from keys(f"{name}[{key}]", each)


def results(folder):
    """What real calls return and real commands print."""
    text, web = write_jsonl(folder / "in.jsonl", ["one two three", "four five"]), folder / "web"
    yield from fields("encode()", dist_prep.encode(text, web, tokenizer=MISTRAL))
    yield from fields("shuffle()", dist_prep.shuffle(text, folder / "shuffled.jsonl"))
    api, options = dist_prep.loader, {"seq_len": 2, "batch_size": 1, "tensors": "numpy"}
    loader = api.Loader(web, **options)
    raw = api.Loader(text, tokenizer=MISTRAL, lanes=1, **options)
    yield from fields("Loader()", loader)
    yield from fields("Mix()", api.Mix({"a": 1}))
    yield from fields("Checkpoints()", api.Checkpoints(loader, folder / "saves", every=1))
    yield from fields("Location", loader.locate(0))
    yield from fields("Span", loader.locate(0).spans[0])
    yield from fields("Row", api.pack([[1, 2, 3]], seq_len=2)[0])
    yield from keys("batch", next(iter(loader)))
    yield from keys("batch of raw text", next(iter(raw)))
    yield from keys("progress()", loader.progress())

    def run(*args):
        return tool(*args, code=None, timeout=60)

    info = run("info", web, "--json")
    yield from keys("info --json", json.loads(info.stdout))
    endings = {
        "done": info,
        "failed": run("info", folder / "missing"),
        "an unknown flag": run("info", web, "--no-such-flag"),
        "wrong usage": run("shuffle", text, "-o", folder / "x.jsonl", "--memory", "much"),
        "a signal": disk.tool_on(disk.signalled, "merge", web, "-o", folder / "x", code=None),
    }
    for ending, result in endings.items():
        yield f"exit code for {ending}", {"value": result.returncode}
    # No signature or parser shows this default. So few tokens make one row of seq_len + 1.
    run("export", web, "--format", "lit", "-o", folder / "lit")
    (tokens,) = struct.unpack_from("<Q", min((folder / "lit").glob("*.bin")).read_bytes(), 16)
    yield "export without --seq-len", {"value": tokens - 1}


def as_json(entries):
    return json.loads(json.dumps(dict(entries), default=repr))


def describe(folder):
    return as_json([*python_names(), *flags("dist-prep", build_parser()), *results(folder)])


def _allowed(fact, old, new):
    if fact not in new:
        return fact == "required"
    if fact == "nargs":
        (low, high), (least, most) = (COUNTS.get(n, (n, n)) for n in (old, new[fact]))
        return least <= low and high <= most
    if fact == "choices":
        return new[fact] is None or (old is not None and set(old) <= set(new[fact]))
    return repr(old) == repr(new[fact])  # 0 is not False


def breaks(old, new):
    """Each way in which a program written for `old` could fail on `new`."""
    found = [f"{name}: removed" for name in old if name not in new]
    for name, facts in new.items():
        before = old.get(name, {})
        if facts.get("required") and not before.get("required") and name.split(" > ")[0] in old:
            found.append(f"{name}: now required")
        found += [
            f"{name}: {fact} was {value!r}, is {facts.get(fact, 'gone')!r}"
            for fact, value in before.items()
            if not _allowed(fact, value, facts)
        ]
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        entries = describe(Path(scratch)).items()
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in entries)
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
