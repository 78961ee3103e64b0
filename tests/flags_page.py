"""Writes docs/flags.md from the commands' own flags: python -m tests.flags_page"""

import argparse

from dist_prep.cli.parser import build_parser
from tests.helpers import ROOT

PAGE = ROOT / "docs" / "flags.md"
OPENING = """# Flags

This page lists every flag of every command, in the words of `--help`. The
[guides](../README.md#documentation) say how the flags work together. After a change to a flag,
`python -m tests.flags_page` writes this page again.
"""


def row(action):
    value = action.metavar or action.dest.upper()
    if action.choices:
        value = " or ".join(action.choices)
    words = [" or ".join(action.option_strings), "" if action.nargs == 0 else value]
    spelled = " ".join(filter(None, words))
    cells = f"`{spelled}`", action.help or ""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def page():
    lines = [OPENING.rstrip()]
    for name, parser in build_parser()._subparsers._group_actions[0].choices.items():
        if name == "megatron":  # its flags are Megatron's, and docs/megatron.md covers them
            continue
        lines += ["", f"## {name}", "", parser.description]
        unwanted = argparse._HelpAction
        groups = {
            group.title: [each for each in group._group_actions if not isinstance(each, unwanted)]
            for group in parser._action_groups
        }
        if name != "encode":
            groups = {"flag": [action for actions in groups.values() for action in actions]}
        for title, actions in groups.items():
            if actions:
                lines += [
                    "",
                    f"| {title.capitalize()} | Meaning |",
                    "|---|---|",
                    *map(row, actions),
                ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
