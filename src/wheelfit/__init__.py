"""Install the compiled PyTorch extension that fits, and prove that it runs.

Each function does the job of one command, and returns a ``Report`` also when the job fails::

    report = wheelfit.install_packages(["mmcv-full"], wheelfit.Options(python=".venv"))
    for finding in report.findings:
        print(finding.cause.value, finding.message)
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Loaded on first use, so that each command pays only for what it needs.
_HOMES = {
    "Alternative": "report",
    "Binary": "report",
    "Cause": "findings",
    "CheckResult": "report",
    "Finding": "findings",
    "Observer": "observer",
    "Options": "options",
    "PackageEntry": "report",
    "Report": "report",
    "Severity": "findings",
    "Status": "report",
    "Target": "target.model",
    "add_requirements": "api.add",
    "load_ipython_extension": "cli.notebook",
    "check_packages": "api.check",
    "describe_target": "api.env",
    "find_wheels": "api.find",
    "inspect_binaries": "api.inspect",
    "install_packages": "api.install",
    "manage_cache": "api.cache",
    "export_lock": "api.export",
    "lock_packages": "api.lock",
    "mirror_locks": "api.mirror",
    "remove_requirements": "api.remove",
    "set_up_repository": "api.setup",
    "sync_lock": "api.sync",
    "build_wheel": "api.build",
    "explain_log": "api.explain",
    "fix_packages": "api.fix",
    "undo_last_change": "api.undo",
}
__all__ = [name for name, home in _HOMES.items() if not home.startswith("cli")]

if TYPE_CHECKING:
    from wheelfit.api.add import add_requirements as add_requirements
    from wheelfit.api.build import build_wheel as build_wheel
    from wheelfit.api.cache import manage_cache as manage_cache
    from wheelfit.api.check import check_packages as check_packages
    from wheelfit.api.env import describe_target as describe_target
    from wheelfit.api.explain import explain_log as explain_log
    from wheelfit.api.export import export_lock as export_lock
    from wheelfit.api.find import find_wheels as find_wheels
    from wheelfit.api.fix import fix_packages as fix_packages
    from wheelfit.api.inspect import inspect_binaries as inspect_binaries
    from wheelfit.api.install import install_packages as install_packages
    from wheelfit.api.lock import lock_packages as lock_packages
    from wheelfit.api.mirror import mirror_locks as mirror_locks
    from wheelfit.api.remove import remove_requirements as remove_requirements
    from wheelfit.api.setup import set_up_repository as set_up_repository
    from wheelfit.api.sync import sync_lock as sync_lock
    from wheelfit.api.undo import undo_last_change as undo_last_change
    from wheelfit.findings import Cause as Cause
    from wheelfit.findings import Finding as Finding
    from wheelfit.findings import Severity as Severity
    from wheelfit.observer import Observer as Observer
    from wheelfit.options import Options as Options
    from wheelfit.report import Alternative as Alternative
    from wheelfit.report import Binary as Binary
    from wheelfit.report import CheckResult as CheckResult
    from wheelfit.report import PackageEntry as PackageEntry
    from wheelfit.report import Report as Report
    from wheelfit.report import Status as Status
    from wheelfit.target.model import Target as Target
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'wheelfit' has no attribute {name!r}")
        return getattr(import_module(f"wheelfit.{_HOMES[name]}"), name)
