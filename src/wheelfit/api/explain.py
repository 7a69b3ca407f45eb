"""Provide ``wheelfit explain`` as a function."""

from __future__ import annotations

from wheelfit.catalog.load import load_catalog
from wheelfit.explain.causes import findings_of
from wheelfit.explain.facts import read_facts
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
    options, report = options or Options(), Report()
    with reporting(report, options):
        catalog = load_catalog(options.indexes)
        log = Log(decode(text, "The log") if isinstance(text, bytes) else text)
        if not log.lines:
            raise bad_input("There is nothing to explain: the text is empty.")
        facts = read_facts(log)
        whole = options.python or options.targets
        if whole or options.describes or options.gpus or options.driver:
            target = any_target(options, catalog)[0]
            torch = target.torch if whole or options.torch or options.cuda else None
            driver = target.driver if whole or options.gpus or options.driver else Driver()
            facts = facts.knowing(torch, driver)
        report.findings += findings_of(diagnose(log, facts.conclusions(catalog.torches)), log, catalog)
        report.status = 1 if report.findings else 3
    return report
