"""``wheelfit explain``."""

from __future__ import annotations

from dataclasses import replace

from wheelfit.catalog.load import load_catalog
from wheelfit.catalog.model import Catalog
from wheelfit.command import Command
from wheelfit.explain.causes import findings_of
from wheelfit.explain.facts import Facts, read_facts
from wheelfit.explain.log import Log
from wheelfit.explain.rules import diagnose
from wheelfit.findings import bad_input
from wheelfit.options import Options
from wheelfit.report import Report, reporting
from wheelfit.session.targets import any_target
from wheelfit.target.model import Driver
from wheelfit.util.files import decode


def explain_log(text: str | bytes, options: Options | None = None) -> Report:
    """Name the causes of pasted output, most likely first. With none, ``exit_code`` is 3.

    The log may be anybody's, so nothing is taken from this machine unless the options name it.
    """
    options = options or Options()
    report = Report()
    with reporting(report, Command("explain", options)):
        catalog = load_catalog(options.indexes)
        log = Log(decode(text, "The log") if isinstance(text, bytes) else text)
        if not log.lines:
            raise bad_input("There is nothing to explain: the text is empty.")
        facts = _with_named_target(read_facts(log), options, catalog)
        conclusions = facts.conclusions(catalog.torches)
        report.findings += findings_of(diagnose(log, conclusions), log, conclusions, catalog)
        report.status = 1 if report.findings else 3
    return report


def _with_named_target(facts: Facts, options: Options, catalog: Catalog) -> Facts:
    """Return a log's facts with the platform, the torch and the driver that the options name."""
    if not (options.python or options.describes or options.names_hardware):
        return facts
    target = any_target(options, catalog)[0]
    if options.python or options.targets or options.platform:
        facts = replace(facts, platform=target.platform)
    if options.python or options.targets:
        return facts.knowing(target.torch, target.driver)
    torch = target.torch if options.torch or options.cuda else None
    driver = target.driver if options.names_hardware else Driver()
    return facts.knowing(torch, driver)
