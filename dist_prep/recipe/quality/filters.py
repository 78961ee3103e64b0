"""A filter is a TOML file with a list of named rules. The built-in ones lie beside this module."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.errors import UsageError
from dist_prep.inputs.faults import Reason
from dist_prep.recipe.expressions.compiling import Expression
from dist_prep.recipe.quality.lines import Lines
from dist_prep.recipe.quality.patterns import Pattern, with_spans_replaced
from dist_prep.recipe.quality.stats import TextStats, check_name
from dist_prep.recipe.steps import without_faults
from dist_prep.storage.toml_files import read_toml

FOLDER = Path(__file__).parent / "built_in"
FieldsOf = Callable[[Sequence[str], Array], list[list[Any]]]  # of the records that a mask picks
Measured = dict[str, Any]  # by what it is, a value for each text that was judged


@dataclass(frozen=True)
class RuleText:
    name: str
    drop_if: str | None = None
    drop_matching: str | None = None
    remove_lines_if: str | None = None
    remove_lines_matching: str | None = None
    replace: str | None = None
    by: str | None = None
    trim_lines: bool | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    rule: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    about: str = ""
    source: str = ""


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def path_of(given: str) -> Path:
    path = Path(given) if given.lower().endswith(".toml") else built_in().get(given)
    if not path or not path.is_file():
        raise UsageError(
            f"--filter {given}: no such filter. Give a .toml file, or one of "
            f"{', '.join(built_in())}."
        )
    return path


def read_filter(given: str) -> list[RuleText]:
    path, known = path_of(given), [each.name for each in fields(RuleText)]
    try:
        rules = msgspec.convert(read_toml(path), _File).rule
        if odd := [name for rule in rules for name in rule if name not in known]:
            raise ValueError(f"a rule has {odd[0]!r}, and may have only {', '.join(known)}")
        return msgspec.convert(rules, list[RuleText])
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(
            f"{path}: is not a filter in TOML and UTF-8: {error}. `dist-prep filters c4` prints "
            "an example."
        ) from None


class Condition:
    """An expression on texts. It may name `_stats`, `text`, and for a record its fields."""

    def __init__(self, text: str, where: str) -> None:
        self.expression, self._where = Expression(text, where), where
        if self.expression.files or "_tokens" in self.expression.fields:
            raise UsageError(f"{where}: cannot use lines() or _tokens. Give that test in --where.")
        self.stats = [name for name in self.expression.fields if name.startswith("_stats")]
        self.others = [name for name in self.expression.fields if name not in (*self.stats, "text")]
        for name in self.stats:
            check_name(name, where)
        # What is compared with a threshold tells more than its parts do.
        self._compared: dict[str, Expression] = {}
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Compare(ast.BinOp() as left, _, [ast.Constant()]) if (
                self.stats == self.expression.fields
            ):
                self._compared = {ast.unparse(left): Expression(ast.unparse(left), where)}

    def __call__(
        self, texts: Texts, stats: TextStats, wanted: Array, fields_of: FieldsOf
    ) -> tuple[Array, Measured]:
        """Whether it holds, for the texts that a mask picks. Raises TypeError."""
        counts: Measured = {name: stats.of(name, wanted) for name in self.stats}
        others = fields_of(self.others, wanted) if self.others else []
        without_faults(others)
        columns = counts | dict(zip(self.others, others, strict=True))
        if "text" in self.expression.fields:
            columns["text"] = list(texts[wanted])

        def values_of(expression: Expression) -> Array:
            return expression([columns[name] for name in expression.fields])

        compared = {name: values_of(each) for name, each in self._compared.items()}
        return values_of(self.expression).astype(bool), counts | compared


class Rule:
    """It either drops records, and then has a `reason`, or edits their texts."""

    def __init__(self, text: RuleText, file: str) -> None:
        self.text, self.where = text, f"--filter {file}, rule {text.name}"
        kinds = [name for name, value in vars(text).items() if name not in ("name", "by") and value]
        if (
            len(kinds) != 1
            or (text.by is not None) != bool(text.replace)
            or not re.fullmatch(r"[\w.-]+", text.name)
        ):
            raise UsageError(
                f"{self.where}: needs a name of one word, and exactly one of drop_if, "
                "drop_matching, remove_lines_if, remove_lines_matching, trim_lines, or replace "
                "with by."
            )
        self.reason = Reason(text.name, flag=self.where) if kinds[0].startswith("drop") else None
        formula = text.drop_if or text.remove_lines_if
        self.condition = Condition(formula, self.where) if formula else None
        if text.remove_lines_if and self.condition and self.condition.others:
            raise UsageError(
                f"{self.where}: a line has only `text` and `_stats`, not "
                f"{self.condition.others[0]}."
            )
        pattern = text.drop_matching or text.remove_lines_matching or text.replace
        self.pattern = (
            Pattern(pattern, self.where, by_line=bool(text.remove_lines_matching))
            if pattern
            else None
        )


class Filtering:
    """One batch's texts on their way through the rules. It looks only at the `kept`."""

    def __init__(self, texts: Texts, kept: Array, fields_of: FieldsOf) -> None:
        self.kept, self._fields = kept.copy(), fields_of
        self._texts, self._stats = texts, TextStats(texts)
        # Rules on lines that follow each other share the lines of the kept texts.
        self._lines: Lines | None = None
        self._line_stats: TextStats | None = None
        self._is_left = np.zeros(0, bool)

    @property
    def texts(self) -> Texts:
        if self._lines:
            joined, self._lines = self._lines.only(self._is_left).joined(), None
            starts, stops = np.zeros((2, len(self.kept)), np.int64)
            starts[self.kept], stops[self.kept] = joined.starts, joined.stops
            self._set(Texts(joined.data, starts, stops))
        return self._texts

    def _set(self, texts: Texts) -> None:
        self._texts, self._stats = texts, TextStats(texts)

    def _as_lines(self) -> Lines:
        if not self._lines:
            self._lines, self._line_stats = Lines.of(self._texts[self.kept]), None
            self._is_left = np.ones(len(self._lines.each), bool)
        return self._lines

    def _matching(self, pattern: Pattern) -> Array:
        return np.flatnonzero(self.kept)[pattern.found_in(self.texts[self.kept])]

    def _replace(self, places: Array, texts: Texts) -> None:
        if len(places):
            self._set(self.texts.replacing(places, texts))

    def drop(self, rule: Rule) -> tuple[Array, Measured]:
        """Gives a mask of the records that it drops. The evidence is for those that it judged."""
        dropped, evidence = np.zeros(len(self.kept), bool), Measured()
        if rule.pattern:
            dropped[self._matching(rule.pattern)] = True
        elif rule.condition:
            dropped[self.kept], evidence = rule.condition(
                self.texts, self._stats, self.kept, self._fields
            )
        self.kept = self.kept & ~dropped
        return dropped, evidence

    def edit(self, rule: Rule) -> None:
        text, pattern = rule.text, rule.pattern
        if text.trim_lines:
            self._lines, self._line_stats = self._as_lines().stripped(), None
            self._is_left &= self._lines.each.sizes > 0
        elif rule.condition:
            lines = self._as_lines().each
            self._line_stats = self._line_stats or TextStats(lines)
            holds, _ = rule.condition(lines, self._line_stats, self._is_left, self._fields)
            self._is_left[np.flatnonzero(self._is_left)[holds]] = False
        elif pattern and text.replace:
            places, new = self._matching(pattern), (text.by or "").encode()
            olds = map(bytes, self.texts[places].views())
            news = [
                with_spans_replaced(old, ((*span, new) for span in pattern.spans(old)))
                for old in olds
            ]
            self._replace(places, Texts.of([each.decode(errors="replace") for each in news]))
        elif pattern:  # a line is matched without the spaces at its ends
            is_anchored = re.search(r"[$^]|\\[Az]", text.remove_lines_matching or "")
            places = np.flatnonzero(self.kept) if is_anchored else self._matching(pattern)
            found = Lines.of(self.texts[places])
            self._replace(places, found.only(~pattern.found_in(found.stripped().each)).joined())
