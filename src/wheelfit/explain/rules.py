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

    def agrees_with(self, facts: Mapping[str, str]) -> bool:
        return all(name in facts for name in self.when) and not any(name in facts for name in self.unless)


@dataclass(frozen=True)
class Hit:
    """A rule that applies to a log."""

    rule: Rule
    evidence: str
    reasons: tuple[str, ...]  # the facts that the rule relied on
    match: Match | None


@cache
def _file() -> dict[str, Any]:
    return parse_toml(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def wording(cause: Cause) -> tuple[str, str]:
    """Return what a cause means, and what to do about it when no package is known."""
    says, fix = _file()["causes"][cause.value]
    return says, str(choose_fix(fix, {}))


def cause_fix(cause: Cause) -> str:
    """Return the cause's own fix, as ``choose_fix`` takes it."""
    return str(_file()["causes"][cause.value][1])


@cache
def rules() -> list[Rule]:
    return [_rule(row) for row in _file()["rule"]]


def _rule(row: dict[str, Any]) -> Rule:
    cause = _cause(row.get("cause"))
    says, fix = _file()["causes"][cause.value] if cause else ("", "")
    return Rule(
        cause=cause,
        pattern=_pattern(row.get("pattern")),
        also=_pattern(row.get("also")),
        when=tuple(row.get("when", ())),
        unless=tuple(row.get("unless", ())),
        others=tuple(map(Cause, row.get("or", ()))),
        says=row.get("says", says),
        fix=row.get("fix", fix),
        package=row.get("package"),
        in_check=_cause(row.get("in-check", row.get("cause"))),
        printed=row.get("printed", False),
        root=row.get("root", False),
        weak=row.get("weak", "pattern" not in row),
    )


def _cause(name: str | None) -> Cause | None:
    return Cause(name) if name else None


def _pattern(value: str | list[str] | None) -> re.Pattern[str] | None:
    """Compile a rule's pattern, or its list of alternatives, with each ``<name>`` filled in."""
    if isinstance(value, list):
        value = "|".join(value)
    if not value:
        return None
    return as_pattern(re.sub(r"<(\w+)>", lambda name: f"(?:{_file()['names'][name[1]]})", value))


def hits(log: Log, facts: Mapping[str, str], among: Iterable[Rule]) -> Iterator[Hit]:
    """Yield a hit for each rule that applies, in order. A line counts only for the first rule that matches it."""
    used: set[int] = set()
    for rule in among:
        if not rule.agrees_with(facts):
            continue
        matches = _unused_matches(log, rule, used)
        if rule.pattern and not matches:
            continue
        if rule.also and not log.find(rule.also, 1):
            continue
        for match in matches:
            used.update(range(match.first, match.last + 1))
        yield _hit(log, rule, matches, facts)


def _unused_matches(log: Log, rule: Rule, used: set[int]) -> list[Match]:
    if rule.pattern is None:
        return []
    return [match for match in log.find(rule.pattern) if match.last not in used]


def _hit(log: Log, rule: Rule, matches: list[Match], facts: Mapping[str, str]) -> Hit:
    """Return a rule's hit, with the best of its matches: an error comes before a warning."""
    reasons = tuple(filter(None, map(facts.get, rule.when)))
    if not matches:
        return Hit(rule, "", reasons, None)
    if rule.weak:  # many faults end in such an error, and the earlier ones were most often caught
        matches = matches[::-1]
    best = max(matches, key=lambda match: not _is_warning(log, match))
    return Hit(rule, log.quote(best), reasons, best)


def diagnose(log: Log, facts: Mapping[str, str]) -> list[Hit]:
    """Return the hits that name a cause, the most likely first."""
    found = [hit for hit in hits(log, facts, rules()) if hit.rule.cause]
    if decisive := [hit for hit in found if _is_decisive(log, hit)]:
        return _with_first(decisive, found)
    return _rank_indecisive(log, found)


def _rank_indecisive(log: Log, found: list[Hit]) -> list[Hit]:
    """Rank weak matches, warnings and facts. None counts if the log ends in an error that no rule knows."""
    last_raised = _last_exception(log)
    at_the_end = _matched_from(last_raised or 0, found)
    if last_raised is not None and not at_the_end:
        return []
    return _with_first([hit for hit in at_the_end if _is_an_error(log, hit)], found)


def _is_decisive(log: Log, hit: Hit) -> bool:
    if hit.match is None or hit.rule.weak:
        return False
    return hit.rule.root or _is_an_error(log, hit)


def _is_an_error(log: Log, hit: Hit) -> bool:
    return hit.match is not None and not _is_warning(log, hit.match)


def _last_exception(log: Log) -> int | None:
    """Return the line of the last exception that does not merely pass on another process's failure."""
    for number, line in reversed(list(enumerate(log.lines))):
        if _EXCEPTION.match(line) and not _RELAYED.search(line):
            return number
    return None


def _matched_from(line: int, found: list[Hit]) -> list[Hit]:
    """Return the hits whose match ends on this line or a later one."""
    return [hit for hit in found if hit.match and hit.match.last >= line]


def _with_first(first: list[Hit], found: list[Hit]) -> list[Hit]:
    return first + [hit for hit in found if hit not in first]


def recognise(text: str, torch: Torch | None, printed_only: bool = False) -> tuple[Cause, str] | None:
    """Return the cause of a failed step of a check, with the line that shows it."""
    if not text.strip():
        return None
    log = Log(text)
    facts = read_facts(log).knowing(torch, Driver()).conclusions(None)
    for hit in hits(log, facts, (rule for rule in rules() if rule.in_check)):
        if hit.match and hit.rule.in_check and (hit.rule.printed or not printed_only):
            return hit.rule.in_check, hit.evidence
    return None


def plain_rules() -> list[dict[str, Any]]:
    """Return the rules that need no facts, for a check that runs without wheelfit."""
    rows = []
    for rule in rules():
        if rule.pattern and rule.in_check and not (rule.when or rule.also):
            rows.append({"cause": rule.in_check.value, "pattern": rule.pattern.pattern, "printed": rule.printed})
    return rows


def _is_warning(log: Log, match: Match) -> bool:
    """Return whether a match is only a warning."""
    line = log.lines[_start_of_wrapped_line(log, match.first)][:400]
    return bool(_WARNING.search(line)) and not (_EXCEPTION.match(line) or _SWALLOWED.search(line))


def _start_of_wrapped_line(log: Log, number: int) -> int:
    """Return where a line really starts. Lines as wide as the widest are a terminal's pieces of a longer one."""
    while number and len(log.lines[number - 1]) >= max(58, log.widest - 2):
        if _EXCEPTION.match(log.lines[number]) or log.widest > 200:
            break
        number -= 1
    return number
