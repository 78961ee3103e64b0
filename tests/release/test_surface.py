"""Programs and scripts written for the release keep working: additions pass, and little else."""

import argparse
import json

import pytest

from dist_prep.cli.parser import build_parser
from tests.release.surface import RELEASED, as_json, breaks, describe, flags, parameters


def test_the_released_surface_is_still_there(tmp_path):
    found = breaks(json.loads(RELEASED.read_text()), describe(tmp_path))
    assert not found, "\n".join(found)


def test_a_removed_flag_and_a_changed_default_of_the_real_parser_are_caught():
    parser = build_parser()
    old, commands = as_json(flags("dist-prep", parser)), parser._subparsers._group_actions[0]
    encode = commands.choices["encode"]
    encode._remove_action(encode._option_string_actions["--bos"])
    commands.choices["megatron"].set_defaults(seed=1234)
    assert breaks(old, as_json(flags("dist-prep", parser))) == [
        "dist-prep encode > --bos: removed",
        "dist-prep megatron > --seed: default was 0, is 1234",
    ]


def command(options):
    parser = argparse.ArgumentParser()
    if options is not None:
        parser.add_argument("--flag", **options)
    return as_json(flags("command", parser))


@pytest.mark.parametrize(
    ("narrow", "wide", "complaint"),
    [
        (None, {}, "removed"),
        ({"required": True}, {}, "now required"),
        ({}, {"nargs": "+"}, "nargs"),
        ({"nargs": "+"}, {"nargs": "*"}, "nargs"),
        ({"choices": ["a"]}, {"choices": ["a", "b"]}, "choices"),
        ({"choices": ["a"]}, {}, "choices"),
        ({}, {"action": "append"}, "repeats"),
    ],
)
def test_a_flag_may_widen_but_not_narrow(narrow, wide, complaint):
    assert breaks(command(narrow), command(wide)) == []
    assert complaint in breaks(command(wide), command(narrow))[0]


def test_a_new_flag_must_be_optional():
    assert breaks(command(None), command({"required": True})) == ["command > --flag: now required"]


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda a, b=1, *, c=0, d=None: 0, None),
        (lambda a=0, b=1, c=0: 0, None),
        (lambda a, b=1: 0, "f > c: removed"),
        (lambda a, b=2, *, c=0: 0, "f > b: default was 1, is 2"),
        (lambda a, b=1, *, c=False: 0, "f > c: default was 0, is False"),
        (lambda a, c=0, b=1: 0, "f > b: position was 1, is 2"),
        (lambda a, *, b=1, c=0: 0, "f > b: position was 1, is 'gone'"),
        (lambda a, /, b=1, *, c=0: 0, "f > a: keyword was True, is 'gone'"),
        (lambda a, b=1, *, c=0, d: 0, "f > d: now required"),
    ],
)
def test_a_signature_may_only_grow(function, complaint):
    old, new = (
        as_json([("f", {}), *parameters("f", each)])
        for each in (lambda a, b=1, *, c=0: 0, function)
    )
    assert breaks(old, new) == ([complaint] if complaint else [])
