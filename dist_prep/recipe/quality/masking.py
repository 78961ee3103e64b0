"""`--redact`: finding email addresses, public IP addresses and secrets, and their stand-ins.

A quick search gives candidates, and each is judged within a few hundred bytes of its surroundings.
So the time is linear in the text.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from ipaddress import ip_address
from typing import Any

import numpy as np

from dist_prep.arrays import Array
from dist_prep.columns.texts import Texts
from dist_prep.recipe.quality.patterns import Pattern, with_spans_replaced

Span = tuple[int, int, bytes]  # a start and a stop in bytes, and what is to stand there
_EMAIL, _IP4, _IP6, _SECRET = b"email@example.com", b"192.0.2.1", b"2001:db8::1", b"REDACTED_SECRET"
_UNSPACED = (
    "\u0e00-\u0eff\u2e80-\ua4cf\uac00-\ud7af"  # scripts that run into an address with no space
)
_AT_A_DOMAIN = r"@[^\s@]"
# In JSON and in source code, `\u00fc` is a letter of a name, and `\n` stands before one.
_NAME_BACKWARDS = re.compile(
    rf"(?:[0-9a-f]{{4}}u\\|(?![nrt]\\)[^\W{_UNSPACED}]|[%+-]|[.'](?=\w)){{1,64}}"
    rf"|[{_UNSPACED}]{{1,16}}"
)
_LETTER = rf"[^\W\d_{_UNSPACED}]"
_DOMAIN = (
    r"(?:[^\W_][\w-]{0,62}\.){1,8}%s"
    rf"(?P<top>xn--[a-z0-9-]+|{_LETTER}{{2,24}}|[{_UNSPACED}]{{2}})(?![^\W_{_UNSPACED}])"
)
# If it can, a domain ends before a word that seems to start a sentence.
_DOMAINS = re.compile(_DOMAIN % "(?![A-Z][a-z])"), re.compile(_DOMAIN % "")
_CALL_OR_REMOTE_PATH = re.compile(r"\(\)|:[\w~]+/|:\S+\.git")
_FILE_ENDING = re.compile(r"(?i)png|jpe?g|gif|svg|webp|avif|ico|css|js|json|html|pdf|service")
_IP_CANDIDATE = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[23][0-9A-Fa-f]{3}(?::[0-9A-Fa-f]{0,4}){2,7}"
_NOT_AN_ADDRESS_AFTER = re.compile(
    rb"(?i)((?<!\\)\w\.?|[a-z]-|[=<>~]=|\xc2\xa7 ?|\b(v|ver|versions?|release|build|kernel|sec"
    rb"|firmware|(sub)?sections?|chapter|clause|paragraph|table|figure|rfc \d+|oid)"
    rb"[ .:=\"']{1,4})\Z"
)
_NOT_AN_ADDRESS_BEFORE = re.compile(rb"\w|\.\d|-[a-z]")
_HEADING = re.compile(rb"(1?\d\.){3}1?\d\.? +[A-Z]")
_SECRETS = "|".join(
    [
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:[\s\w+/=:,.\\\"']|-[^-])*[\w+/=]{20}"
        r"(?:[\s\w+/=\\\"']*-----END [A-Z ]*-----)?",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
        r"\bgh[oprsu]_[A-Za-z0-9]{36,}|\bgithub_pat_\w{60,}|\bglpat-[\w-]{20,}",
        r"\bxox[abprs]-[0-9]{8,}-[\w-]{10,}",  # Slack
        r"\bAIza[\w-]{35}",  # Google
        r"\b[rs]k_live_[A-Za-z0-9]{20,}",  # Stripe
        r"\bsk-(?:proj-[\w-]{40,}|ant-[\w-]{40,}|[A-Za-z0-9]{40,})",
        r"\bhf_[A-Za-z0-9]{34}\b|\bnpm_[A-Za-z0-9]{36}\b|\bpypi-AgE[\w-]{50,}",
        r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{16,}",  # a signed JSON web token
    ]
)


def _email_at(text: bytes, at: int, stop: int) -> Span | None:
    after = text[at + 1 : at + 300].decode(errors="ignore")
    domain = _DOMAINS[0].match(after) or _DOMAINS[1].match(after)
    if (
        not domain
        or _FILE_ENDING.fullmatch(domain["top"])
        or _CALL_OR_REMOTE_PATH.match(after, domain.end())
    ):
        return None
    name = _NAME_BACKWARDS.match(text[max(at - 200, 0) : at].decode(errors="ignore")[::-1])
    if not name or name[0] == "tig" or not any(map(str.isalnum, name[0])):  # git@host
        return None
    return at - len(name[0].encode()), at + 1 + len(domain[0].encode()), _EMAIL


def _ip_at(text: bytes, start: int, stop: int) -> Span | None:
    stop -= text.endswith(b":", start, stop) and not text.endswith(b"::", start, stop)
    before, found = text[max(start - 16, 0) : start], text[start:stop]
    is_heading = before[-1:] in (b"", b"\n") and _HEADING.match(text, start)
    if (
        is_heading
        or _NOT_AN_ADDRESS_AFTER.search(before)
        or _NOT_AN_ADDRESS_BEFORE.match(text, stop)
    ):
        return None
    with suppress(ValueError):
        if (address := ip_address(found.decode())).is_global and not address.is_multicast:
            return start, stop, _IP4 if address.version == 4 else _IP6
    return None


_KINDS: dict[str, tuple[str, Callable[[bytes, int, int], Span | None]]] = {
    "email": (_AT_A_DOMAIN, _email_at),
    "ip": (_IP_CANDIDATE, _ip_at),
    "secret": (_SECRETS, lambda text, start, stop: (start, stop, _SECRET)),
}


class Masker:
    def __init__(self, kinds: Sequence[str]) -> None:
        self.kinds = kinds
        self._searches = [(Pattern(_KINDS[each][0], "--redact"), _KINDS[each][1]) for each in kinds]

    @cached_property
    def _any_candidate(self) -> Pattern:
        return Pattern("|".join(_KINDS[each][0] for each in self.kinds), "--redact")

    def spans(self, text: bytes, counts: Array) -> list[Span]:
        """What is to be masked, in order. Adds to `counts` how many there are of each kind."""
        spans = []
        for number, (pattern, judge) in enumerate(self._searches):
            found = filter(None, (judge(text, *span) for span in pattern.spans(text)))
            new = [each for each in found if text[each[0] : each[1]] != each[2]]
            counts[number] += len(new)
            spans += new
        return sorted(spans)

    def _masked(self, text: bytes, counts: Array) -> bytes:
        return with_spans_replaced(text, spans) if (spans := self.spans(text, counts)) else text

    def texts(self, texts: Texts, counts: Array | None = None) -> Texts:
        """Adds to `counts` how many of each kind it masks."""
        counts = np.zeros(len(self.kinds), np.int64) if counts is None else counts
        places = np.flatnonzero(self._any_candidate.found_in(texts))
        news = [self._masked(bytes(each), counts) for each in texts[places].views()]
        return texts.replacing(places, Texts.packed(news)) if news else texts

    def value(self, value: Any, counts: Array | None = None) -> Any:
        """With every text in it masked, at any depth."""
        counts = np.zeros(len(self.kinds), np.int64) if counts is None else counts
        if isinstance(value, str):
            new = self._masked(old := value.encode("utf-8", "replace"), counts)
            return value if new is old else new.decode()
        if isinstance(value, dict):
            return {
                self.value(name, counts): self.value(each, counts) for name, each in value.items()
            }
        return (
            [self.value(each, counts) for each in value]
            if isinstance(value, list | tuple)
            else value
        )


@cache
def masker_for(kinds: tuple[str, ...]) -> Masker:
    """With no kinds, it changes nothing."""
    return Masker(kinds)
