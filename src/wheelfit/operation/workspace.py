"""The environment that a command works on, and the loop that installs into it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelfit.build.clones import Clones, open_clones
from wheelfit.build.sources import Sources
from wheelfit.check.devices import require_a_gpu
from wheelfit.check.headers import missing_headers
from wheelfit.check.settings import CheckSettings
from wheelfit.check.user_test import UserTest
from wheelfit.check.verdict import Verdict
from wheelfit.findings import Finding, WheelfitError, bad_input, downgraded
from wheelfit.network.pip_config import PipSettings
from wheelfit.operation.builds import check_compilers
from wheelfit.operation.loop import Operation
from wheelfit.options import PathLike
from wheelfit.planner.planner import Planner
from wheelfit.planner.problem import Problem
from wheelfit.planner.revisions.base import Reviser
from wheelfit.report import Report
from wheelfit.resolve.plan import Action, Plan
from wheelfit.session.open import Session
from wheelfit.session.settings import Settings
from wheelfit.session.targets import any_target, local_target, passed_over
from wheelfit.target.model import LiveTarget, Target
from wheelfit.text import listed
from wheelfit.transaction.access import Access, open_for_writing
from wheelfit.transaction.prove import OwnProof
from wheelfit.transaction.run import Transaction, preview
from wheelfit.transaction.venv import virtual_environment
from wheelfit.util.tasks import in_parallel


@dataclass
class Workspace:
    settings: Settings
    """With the environment's Python, if that was made here."""
    target: Target
    findings: list[Finding]
    """What was noticed about the target."""
    check: CheckSettings
    access: Access | None = None
    """None in a dry run."""
    clones: Clones | None = None
    succeeded: bool = False
    """Unless the command sets this, a new environment and new clones are removed again, and moved clones go back."""
    stack: ExitStack = field(default_factory=ExitStack)
    """Closed with the workspace."""

    @property
    def live(self) -> LiveTarget:
        """The target, of a command that takes no described one."""
        assert isinstance(self.target, LiveTarget)
        return self.target

    def open_session(self, pip: PipSettings) -> Session:
        return self.stack.enter_context(self.settings.open_session(pip))

    def require_gpu(self, keeps_torch: bool) -> None:
        """Refuse ``--require-gpu`` now, and not after the download, if no GPU could be used."""
        if self.access and self.check.require_gpu:
            require_a_gpu(self.access.target, keeps_torch=keeps_torch)

    def preload_torch(self) -> None:
        """Start the proof's process now, so that it imports torch while the files are fetched."""
        if self.access and self.check.early is None:
            self.check = self.check.begun(self.access.target, self.stack)

    def install(
        self, problem: Problem, session: Session, proof: OwnProof | None = None, last: Sequence[Reviser] = ()
    ) -> Report:
        """Run the whole loop for a problem. The ``last`` revisers are the command's own."""
        may_compile = self.settings.build
        sources = Sources(self.target, session, self.clones, may_compile=may_compile, keeps_torch=problem.torch_stays)
        given = self.settings.command
        sources.reuses_editables = given.verb == "setup" and not given.force_reinstall
        operation = self.operation(Planner(sources), proof)
        report = replace(operation, retries=(*operation.retries, *last), is_last=True).run(problem)
        self.succeeded = report.ok
        return report

    def operation(self, planner: Planner, proof: OwnProof | None = None) -> Operation:
        """Return the loop that puts a planner's plans in place here; or, in a dry run, that shows them."""
        sources = planner.sources

        def apply(problem: Problem, plan: Plan) -> tuple[Report, Verdict]:
            if self.access is None:
                return self._dry_run(plan, sources), Verdict()
            keep_undo = self.settings.command.keep_undo
            transaction = Transaction(self.access, sources.session, sources.wheels, self.check, keep_undo, proof)
            return transaction.carry_out(plan)

        return Operation(self.settings, planner, apply, access=self.access)

    def _dry_run(self, plan: Plan, sources: Sources) -> Report:
        report = preview(plan, sources.wheels, self.settings.observer)
        if self.check.wanted and not self.settings.command.python_headers:
            report.findings += _missing_headers(plan, sources.session)
        if self.settings.command.verb == "setup":
            report.extra = {"download": _download(plan, sources.session)}
        if self.check.test:
            self.settings.observer.message(f"Would run the test: {self.check.test.command}")
        if not plan.builds:
            return report
        report.include(self._what_would_be_compiled(plan, sources))
        return report

    def _what_would_be_compiled(self, plan: Plan, sources: Sources) -> Report:
        """Report a plan's builds. ``setup`` keeps its plan although the compilers, or its Python, are lacking."""
        command = self.settings.command
        if command.verb != "setup":
            return check_compilers(plan, sources, command.jobs)
        labels = Report(extra={"would_compile": listed(tree.label for tree in plan.builds)})
        try:
            return check_compilers(plan, sources, command.jobs) if plan.target.environment else labels
        except WheelfitError as error:
            return replace(labels, findings=list(error.findings))


def _missing_headers(plan: Plan, session: Session) -> list[Finding]:
    """Return what the proof would say of Python's headers, which takes no install to know."""
    names = [step.name for step in plan.steps if step.action is not Action.REMOVE]
    found = missing_headers(names, plan.policy.named | plan.policy.proved, plan.target, session.catalog)
    return downgraded(found, plan.policy.ignored)


def _download(plan: Plan, session: Session) -> dict[str, int]:
    """Return the ``bytes`` that a plan has to download, and the number of files whose size is ``unknown``."""
    sizes = in_parallel(session.downloads.size_to_download, [file.link for file in plan.files if not file.tree])
    return {"bytes": sum(filter(None, sizes)), "unknown": sizes.count(None)}


def check_settings(settings: Settings) -> CheckSettings:
    given = settings.command
    if given.test and not given.check:
        raise bad_input("--test is a step of the proof, and --no-check asks for none.")
    test = None
    if settings.test and given.check:
        test = UserTest(settings.test, settings.project.folder)
    return CheckSettings(
        wanted=given.check, require_gpu=given.require_gpu, timeout=given.timeout, repeat=given.repeat, test=test
    )


def add_test_to(report: Report, test: UserTest, target: LiveTarget, settings: Settings) -> Verdict:
    """Run the user's test on an environment as it is, and add the outcome to the report of its check."""
    verdict = test.run(target, settings.catalog, settings.command.timeout, settings.observer)
    report.checks += verdict.results
    report.findings += downgraded(verdict.findings, settings.ignored)
    return verdict


@contextmanager
def open_workspace(settings: Settings, venv: PathLike | None = None, may_describe: bool = False) -> Iterator[Workspace]:
    """Make the environment if need be, and lock it. With ``may_describe``, a dry run may be for one elsewhere."""
    given = settings.command
    observer = settings.observer
    check = check_settings(settings)
    venv = venv or given.venv
    here: Workspace | None = None

    def succeeded() -> bool:
        return here is not None and here.succeeded

    with ExitStack() as stack:
        if venv is not None:
            making = virtual_environment(Path(venv), settings.options.python, given.dry_run, succeeded, observer)
            settings = settings.with_options(python=stack.enter_context(making))
        if not given.dry_run:
            access = stack.enter_context(open_for_writing(settings.options, observer, given.break_system_packages))
            clones = stack.enter_context(open_clones(access.target.environment, observer, succeeded))
            here = Workspace(settings, access.target, list(access.findings), check, access, clones)
        elif may_describe:
            here = Workspace(settings, *any_target(settings.options, settings.catalog), check)
        else:
            here = Workspace(settings, *local_target(settings.options), check)
        if environment := here.target.environment:
            observer.opened(str(venv or environment.prefix))
            here.findings += passed_over(environment, settings.options)
        with here.stack:
            yield here
