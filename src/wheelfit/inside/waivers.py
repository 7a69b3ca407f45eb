"""The reasons why a failed step may not count against its package.

A new one is a member of ``Waiver``, and a rule in ``Waivers`` that returns it.
"""

import os
import re
from enum import Enum
from typing import TYPE_CHECKING, Dict, Iterable, List, Mapping, Optional, Sequence, Set, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.checklist import Checklist
    from wheelfit.inside.installation import TORCH, Installation
    from wheelfit.inside.outcomes import Outcome
    from wheelfit.inside.proof_steps import GPU_LOAD, LOAD, ProofStep
else:
    from checklist import Checklist
    from installation import TORCH, Installation
    from outcomes import Outcome
    from proof_steps import GPU_LOAD, LOAD, ProofStep

_NO_DISPLAY = re.compile(
    r"(?i)\$?\bDISPLAY\b['\"]?( env|$)|no display|(connect to|open) (the )?(display|x server)|NoSuchDisplay|Xlib\.|"
    r"Qt platform plugin|\blib(E?GL\w*|X\w+|xcb[\w-]*|glib-2\.0|gthread-2\.0)\.so\S*: cannot open"
)
_NO_DRIVER = re.compile(
    r"(?i)\b0 active drivers|found no NVIDIA driver|no CUDA(-capable)? (GPUs?|devices?)|NVML.{0,40}not found|"
    r"lib(cuda|nvidia-ml)\.so\S*(: cannot open| cannot found)|driver version is insufficient|CUDA is not available"
)
_NOT_A_FEATURE = re.compile(r"mim|dev\w*|tests?|testing|docs?|lint\w*|typing")
_COMPILED_MODULE = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|pyd)$|^\w+\.so$|/_(C|ext)\.so$")


class Waiver(Enum):
    """Each has the words that follow the step's name in a message, and that message's severity and cause.

    One with no severity gets no message, as the fault behind it is reported for another step.
    """

    EARLIER_FAILURE = ("was not run, as an earlier step failed", None)
    TORCH_FAILS_TOO = ("failed as plain torch does", None)
    GPU_NOT_REQUIRED = ("was not checked, as the GPU is busy or does not work", "warning", "gpu-unusable")
    NO_NETWORK = ("was not checked, as there is no network during the check", "warning")
    NO_DRIVER = ("was not checked, as there is no GPU driver", "warning")
    NO_DISPLAY = ("was not checked, as there is no display", "warning")
    KNOWN_LIMITATION = ("failed", "warning", "python-dependency")
    FILE_NOT_SHIPPED = ("was not run", "note")
    OPTIONAL_FEATURE = ("is an optional feature that is not installed", "note")
    ALTERNATIVE_LIBRARY = ("failed, but another of its libraries loads", "note")
    UNUSED_LIBRARY = ("failed, but importing it does not use that library", "warning")
    UNDECLARED_IMPORT = ("needs a module that nothing declares", "warning", "python-dependency")
    NO_PACKAGE_TO_BLAME = ("failed, but no installed package is to blame", "warning")

    def __init__(self, words: str, severity: Optional[str], cause: str = "not-checked") -> None:
        self.words = words
        self.severity = severity
        self.cause = cause


class Waivers:
    """The rules, with what they need to know of the proof as a whole."""

    def __init__(
        self,
        installation: Installation,
        checklists: Iterable[Checklist],
        steps: Sequence[ProofStep],
        outcomes: Mapping[str, Outcome],
    ) -> None:
        self._installation = installation
        self._checklists = {checklist.package: checklist for checklist in checklists}
        self._loaded = _packages_loaded(steps, outcomes)
        self._library_errors = _library_errors(steps, outcomes)
        self.need_a_driver = self._packages_that_need_a_driver()
        """The packages with a library that cannot load here, as it links the GPU's driver."""

    def find(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Return why a failure does not count, or None if it does."""
        if step.package == TORCH and not step.for_repository:
            return None
        rules = (
            self._undeclared_import,
            self._lack_of_the_machine,
            self._limit_of_an_example,
            self._optional_feature,
            self._optional_library,
            self._fault_of_the_repository,
        )
        return next(filter(None, (rule(step, outcome) for rule in rules)), None)

    def _undeclared_import(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        if step.for_repository and outcome.missing and not self._installation.owner_of_module(outcome.missing):
            return Waiver.UNDECLARED_IMPORT
        return None

    def _lack_of_the_machine(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        if outcome.offline:
            return Waiver.NO_NETWORK
        if not self._installation.has_gpu and _NO_DRIVER.search(outcome.all_errors):
            return Waiver.NO_DRIVER
        checklist = self._checklists.get(step.package)
        has_ops = checklist is not None and bool(checklist.ops)
        if wants_a_display(outcome) and not has_ops:  # ops must run, so a missing libGL does count against them
            return Waiver.NO_DISPLAY
        if step.package in self.need_a_driver:
            return Waiver.NO_DRIVER
        return None

    def _limit_of_an_example(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        if step.limitation:
            return Waiver.KNOWN_LIMITATION
        if outcome.unshipped:
            return Waiver.FILE_NOT_SHIPPED
        return None

    def _optional_feature(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive a part of a package that failed only for want of a dependency which it calls optional."""
        if not step.may_be_optional:
            return None
        if outcome.missing is None:
            is_optional = outcome.deliberate and outcome.module is None and not outcome.causes
        else:
            is_optional = self._is_optional_module(outcome.missing, step.package, outcome.deliberate)
        return Waiver.OPTIONAL_FEATURE if is_optional else None

    def _is_optional_module(self, module: str, importer: str, importer_says_so: bool) -> bool:
        if self._installation.owner_of_module(module):
            return False
        absent = self._absent_extras(importer)
        provider = self._installation.provider(module, importer)
        if provider in absent.get("mim", ()):  # OpenMMLab's extra for what a package cannot do without
            return False
        features = [names for extra, names in absent.items() if not _NOT_A_FEATURE.fullmatch(extra)]
        if provider is None:
            return importer_says_so or any(features)
        return importer_says_so or any(provider in names for names in features)

    def _absent_extras(self, package: str) -> Dict[str, List[str]]:
        """Return, for each of a package's extras, what it adds that is not installed."""
        absent = {}
        for extra, names in self._installation.extras(package).items():
            absent[extra] = [name for name in names if not self._installation.is_installed(name)]
        return absent

    def _optional_library(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        if step.kind not in (LOAD, GPU_LOAD):
            return None
        if (step.package, step.device) in self._loaded:
            return Waiver.ALTERNATIVE_LIBRARY
        if self._can_do_without_libraries(step.package):
            return Waiver.UNUSED_LIBRARY
        return None

    def _can_do_without_libraries(self, package: str) -> bool:
        installation = self._installation
        bound = [library.path for library in self._checklists[package].libraries]
        if any(self._library_errors.get(os.path.realpath(installation.locate(package, path))) for path in bound):
            return False
        return may_be_optional(bound, installation.files(package), installation.declares_torch(package))

    def _fault_of_the_repository(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive an exception that no other choice of packages could cure. A crash always counts."""
        if not step.for_repository or outcome.crashed:
            return None
        if not suspects_of(step, outcome, self._installation):
            return Waiver.NO_PACKAGE_TO_BLAME
        error = outcome.error or ""
        is_about_a_package = error.startswith(("Import", "ModuleNotFound", "Attribute"))
        if step.own_code and not is_about_a_package and not self._installation.recognise(error):
            return Waiver.NO_PACKAGE_TO_BLAME
        return None

    def _packages_that_need_a_driver(self) -> List[str]:
        if self._installation.has_gpu:
            return []
        paths = [path for path, error in self._library_errors.items() if error and _NO_DRIVER.search(error)]
        return self._installation.owners_of_files(paths)


def wants_a_display(outcome: Outcome) -> bool:
    """Return whether a step failed for want of a display, or of the libraries that draw on one."""
    return bool(_NO_DISPLAY.search(outcome.all_errors))


def suspects_of(step: ProofStep, outcome: Outcome, installation: Installation) -> List[str]:
    """Return the installed packages that may be to blame for a repository's failed import, most likely first."""
    names = installation.owners_of_files(outcome.files[-1:])
    named = installation.owner_of_module(outcome.module) if outcome.module else None
    if named:
        names.insert(0, named)
    if not names and not step.own_code:
        names.append(step.package)
    return [name for name in names if name not in installation.repository_packages]


def may_be_optional(bound: Sequence[str], files: Iterable[str], declares_torch: bool) -> bool:
    """Return whether a package can be of use although none of its libraries that are ``bound`` to torch loads.

    It can if it does not require torch, unless they are its only compiled modules.
    """
    if declares_torch or not bound:
        return False
    modules = set(filter(_COMPILED_MODULE.search, files))
    return not modules or not modules.issubset(bound)


def _packages_loaded(steps: Sequence[ProofStep], outcomes: Mapping[str, Outcome]) -> Set[Tuple[str, str]]:
    """Return each package and device for which a step that loads a library passed."""
    loaded = set()
    for step in steps:
        outcome = outcomes[step.id]
        if step.kind in (LOAD, GPU_LOAD) and not (outcome.error or outcome.skipped):
            loaded.add((step.package, step.device))
    return loaded


def _library_errors(steps: Sequence[ProofStep], outcomes: Mapping[str, Outcome]) -> Dict[str, Optional[str]]:
    """Return the libraries that the imports and ops tried to load by themselves, each with its last error."""
    errors = {}
    for step in steps:
        if step.kind not in (LOAD, GPU_LOAD):
            for path, error in outcomes[step.id].libraries:
                errors[os.path.realpath(path)] = error
    return errors
