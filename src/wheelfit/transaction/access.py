"""Getting the right to change an environment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.findings import Cause, Finding, WheelfitError
from wheelfit.install.pending import unfinished
from wheelfit.install.store import Store, locked
from wheelfit.network.pip_config import pip_settings
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.session.targets import local_target
from wheelfit.target.locate import path_file
from wheelfit.target.model import Environment, LiveTarget
from wheelfit.transaction.spares import Spares
from wheelfit.util.files import read_user_file


@dataclass(frozen=True)
class Access:
    """The locked store; or why there is none, which matters only once something must change."""

    target: LiveTarget
    findings: Sequence[Finding]
    """What was noticed about the target."""
    store: Store | None
    refusal: Sequence[Finding] = ()
    spares: Spares = field(default_factory=Spares)

    def required(self) -> Store:
        if self.store is None:
            raise WheelfitError(*self.refusal)
        return self.store


@contextmanager
def open_for_writing(options: Options, observer: Observer, break_system_packages: bool) -> Iterator[Access]:
    """Lock the environment, and reverse any install that was cut off. The target is as it is after that."""
    target, findings = local_target(options)
    with ExitStack() as stack:
        try:
            store = stack.enter_context(locked(target.environment, observer))
        except WheelfitError as error:
            if unfinished(target.environment):
                raise
            access = Access(target, findings, None, error.findings)
        else:
            access = _recovered(Access(target, findings, store), options)
        if refusal := _refusal(target.environment, break_system_packages):
            access = replace(access, store=None, refusal=[refusal])
        yield access


def _recovered(access: Access, options: Options) -> Access:
    """Reverse an install that was cut off. Look at the target anew if that or another wheelfit has changed it."""
    store = access.required()
    recovered = store.recover()
    if not (recovered or store.waited):
        return access
    target, findings = local_target(options)
    if recovered:
        findings.append(recovered[1])
    return Access(target, findings, store)


def _refusal(here: Environment, break_system_packages: bool) -> Finding | None:
    """Return why pip would not install into an environment, or why that would be of no use."""
    if (paths := path_file(here.python)) and _ignores_site_packages(here, paths):
        message = f"{here.python} would not see the packages, as {paths.name} leaves site-packages off its path."
        return Finding(Cause.ENVIRONMENT_UNWRITABLE, message, fix=f"Add the line `import site` to {paths}")
    pip = pip_settings(here.prefix)
    if pip.require_virtualenv and not here.virtual:
        message = f"{here.python} is not in a virtual environment, and pip's setting require-virtualenv is on."
        fix = "Activate one, or install into a new one with --venv DIR."
        return Finding(Cause.ENVIRONMENT_UNWRITABLE, message, fix=fix)
    if here.externally_managed and not (break_system_packages or pip.break_system_packages):
        message = f"{here.python} is managed by the system's package manager (EXTERNALLY-MANAGED)."
        fix = "Install into a new environment with --venv DIR, or go on regardless with --break-system-packages."
        return Finding(Cause.ENVIRONMENT_UNWRITABLE, message, fix=fix)
    return None


def _ignores_site_packages(here: Environment, paths: Path) -> bool:
    """Return whether an embedded Python will not look there. A folder that is still to be made is on no path."""
    lines = {line.strip() for line in read_user_file(paths).splitlines()}
    return "import site" not in lines and here.site not in here.sys_path
