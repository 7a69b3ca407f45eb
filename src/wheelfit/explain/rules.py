"""Apply ``rules.toml`` to a log. Its head says what each key means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from wheelfit.explain.facts import read_facts
from wheelfit.explain.fixes import choose_fix
from wheelfit.explain.log import Log, Match, as_pattern
from wheelfit.findings import Cause
from wheelfit.target.model import Driver, Torch
from wheelfit.text import parse_toml

_WARNING = re.compile(r"(?i)warn(ing)?\b|^\[?W\d{3}|^(INFO|DEBUG) \d")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b:")
_RELAYED = re.compile(
    r"Engine (core|process) \w+ (failed|to start)|ChildFailedError|CondaEnvException|Couldn't install"
)
_SWALLOWED = re.compile(r"Failed to import from [\w.]+ with|Could not load \w+ native library")


@dataclass(frozen=True)
class Rule:
    cause: Cause | None
    pattern: re.Pattern[str] | None
    also: re.Pattern[str] | None
    when: tuple[str, ...]
    unless: tuple[str, ...]
    others: tuple[Cause, ...]
    says: str
    fix: str
    package: str | None
    in_check: Cause | None
    printed: bool
    root: bool
    weak: bool


@dataclass(frozen=True)
class Hit:
    rule: Rule
    evidence: str
    reasons: tuple[str, ...]  # the facts that the rule relied on
    match: Match | None


@cache
def _file() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def wording(cause: Cause) -> tuple[str, str]:
    """Say what the cause means, and what to do where no package is known."""
    says, fix = _file()["causes"][cause.value]
    return says, str(choose_fix(fix, {}))


def cause_fix(cause: Cause) -> str:
    """Give the cause's own fix, as ``choose_fix`` takes it."""
    return str(_file()["causes"][cause.value][1])


@cache
def rules() -> list[Rule]:
    def pattern(value: str | list[str] | None) -> re.Pattern[str] | None:
        text = "|".join(value) if isinstance(value, list) else value
        return as_pattern(re.sub(r"<(\w+)>", lambda name: f"(?:{_file()['names'][name[1]]})", text)) if text else None

    found = []
    for row in _file()["rule"]:
        cause, in_check = Cause(row["cause"]) if "cause" in row else None, row.get("in-check", row.get("cause"))
        says, fix = _file()["causes"][cause.value] if cause else ("", "")
        found.append(
            Rule(
                cause=cause,
                pattern=pattern(row.get("pattern")),
                also=pattern(row.get("also")),
                when=tuple(row.get("when", ())),
                unless=tuple(row.get("unless", ())),
                others=tuple(map(Cause, row.get("or", ()))),
                says=row.get("says", says),
                fix=row.get("fix", fix),
                package=row.get("package"),
                in_check=Cause(in_check) if in_check else None,
                printed=row.get("printed", False),
                root=row.get("root", False),
                weak=row.get("weak", "pattern" not in row),
            )
        )
    return found


def hits(log: Log, facts: Mapping[str, str], among: Iterable[Rule]) -> Iterator[Hit]:
    """Apply the rules in their order. A line serves only the first rule that matches it."""
    used: set[int] = set()
    for rule in among:
        if not all(name in facts for name in rule.when) or any(name in facts for name in rule.unless):
            continue
        matches = [m for m in log.find(rule.pattern) if m.last not in used] if rule.pattern else []
        if (matches or not rule.pattern) and (not rule.also or log.find(rule.also, 1)):
            used.update(line for match in matches for line in range(match.first, match.last + 1))
            # Of the errors that many faults end in, the earlier ones were most often caught.
            best = max(
                matches[::-1] if rule.weak else matches, key=lambda match: not _is_warning(log, match), default=None
            )
            yield Hit(rule, log.quote(best) if best else "", tuple(filter(None, map(facts.get, rule.when))), best)


def diagnose(log: Log, facts: Mapping[str, str]) -> list[Hit]:
    """Rank the hits. A warning or a fact is no answer while the log ends in an error that no rule knows."""
    found = [hit for hit in hits(log, facts, rules()) if hit.rule.cause]

    def decides(hit: Hit) -> bool:
        return hit.match is not None and not hit.rule.weak and (hit.rule.root or not _is_warning(log, hit.match))

    if strong := list(filter(decides, found)):
        return [*strong, *(hit for hit in found if hit not in strong)]
    raised = [n for n, line in enumerate(log.lines) if _EXCEPTION.match(line) and not _RELAYED.search(line)]
    last = [hit for hit in found if hit.match and (not raised or hit.match.last >= raised[-1])]
    if raised and not last:
        return []
    errors = [hit for hit in last if hit.match and not _is_warning(log, hit.match)]
    return [*errors, *(hit for hit in found if hit not in errors)]


def recognise(text: str, torch: Torch | None, printed_only: bool = False) -> tuple[Cause, str] | None:
    """Name the cause of a failed step of a check, with the line that shows it."""
    if not text.strip():
        return None
    log = Log(text)
    facts = read_facts(log).knowing(torch, Driver()).conclusions(None)
    for hit in hits(log, facts, (rule for rule in rules() if rule.in_check)):
        if hit.match and hit.rule.in_check and (hit.rule.printed or not printed_only):
            return hit.rule.in_check, hit.evidence
    return None


def plain_rules() -> list[dict[str, Any]]:
    """List the rules that need no facts, for a check that runs without wheelfit."""
    return [
        {"cause": rule.in_check.value, "pattern": rule.pattern.pattern, "printed": rule.printed}
        for rule in rules()
        if rule.pattern and rule.in_check and not (rule.when or rule.also)
    ]


def _is_warning(log: Log, match: Match) -> bool:
    """Tell whether a match is only a warning. Lines of one length are a terminal's pieces of a longer one."""
    first = match.first
    while first and len(log.lines[first - 1]) >= max(58, log.widest - 2):
        if _EXCEPTION.match(log.lines[first]) or log.widest > 200:
            break
        first -= 1
    line = log.lines[first][:400]
    return bool(_WARNING.search(line)) and not (_EXCEPTION.match(line) or _SWALLOWED.search(line))
