"""The commands. Each is a module with its SUMMARY, an EXAMPLE, `add_flags` and `run`.

A flag that is not given is absent, so defaults live in the jobs. `--help` loads every command, so
each imports its job inside `run`. One that sets PARALLEL starts a rank for each CPU by default;
the others are bound by the disk. One that has `complete` gets to add to its flags before that.
"""

import argparse
from importlib import import_module
from types import ModuleType

from dist_prep.cli.flags import Parser
from dist_prep.version import VERSION

TYPE_CHECKING = False  # importing `typing` would slow `--help`
if TYPE_CHECKING:
    from typing import NoReturn

COMMANDS = (
    "index",
    "encode",
    "filters",
    "shuffle",
    "merge",
    "export",
    "info",
    "show",
    "report",
    "find",
    "verify",
    "blend",
    "check",
    "megatron",
)


class _Brief(Parser):
    def error(self, message: str) -> "NoReturn":
        """One bad value is not worth a screen of usage."""
        from dist_prep.cli.terminal import say

        say(f"error: {message}. See `{self.prog} --help`.")
        raise SystemExit(2)


def command_module(name: str) -> ModuleType:
    return import_module(f"dist_prep.cli.{name}")


def _command(
    commands: "argparse._SubParsersAction[Parser]", name: str, summary: str, example: str
) -> Parser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"example:\n  dist-prep {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,  # or a new flag could break a script that abbreviates an old one
    )


def build_parser() -> Parser:
    parser: Parser = _Brief(
        prog="dist-prep",
        description="Turn text into training tokens, alone or under mpiexec, srun or torchrun.",
        epilog="example:\n  mpiexec -n 8 dist-prep encode data/ -o out/web --tokenizer my.model",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dist-prep {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = command_module(name)
        module.add_flags(_command(commands, name, module.SUMMARY, module.EXAMPLE))
    return parser
