"""The reasons why a failed step may not count against its package.

A new one is a member of ``Waiver``, and a rule in ``Waivers`` that returns it.
"""

import os
import re
import sys
from enum import Enum
from typing import TYPE_CHECKING, Dict, Iterable, List, Mapping, Optional, Sequence, Set, Tuple

if TYPE_CHECKING or __package__:
    from wheelfit.inside.checklist import Checklist, may_be_optional
    from wheelfit.inside.installation import TORCH, Installation
    from wheelfit.inside.outcomes import Outcome
    from wheelfit.inside.proof_steps import GPU_LOAD, LOAD, ProofStep
else:
    from checklist import Checklist, may_be_optional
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
_NO_CUDA = re.compile(r"(?i)not compiled with CUDA|CUDA_HOME|\b(requires?|needs?) (an? )?(NVIDIA |CUDA )?(GPU|CUDA)\b")
_ASKS_FOR_A_PACKAGE = re.compile(r"(?i)\b(pip3?|conda|please|to|must) install\b|\b(not|n't|be) installed\b")
_OBJECTS_TO_A_VERSION = re.compile(r"(?i)\bbut (found|you have|got)\b|incompatible|too (old|new)|\bupgrade\b")
_NO_SYSTEM_LIBRARY = re.compile(r"\blib(?!torch|c10|cu|nv)[\w.+-]+: cannot open shared object file")
# On Windows a library of ops has to export that function, and makes it return nothing.
_NOT_A_MODULE = re.compile(r"does not define module export function|initialization of \w+ failed without raising")
_PARSES_ARGUMENTS = re.compile(r"[/\\](argparse|optparse|getopt|docopt|click|typer|fire|absl|hydra)(\.py$|[/\\])")
# By ``sys.platform``: the words for it, and the modules and names that only it has.
_PLATFORMS = {
    "win32": r"windows|win32\w*|_?winreg|msvcrt|_winapi|winsound|pywintypes|windll|wintypes|winfunctype|winerror|"
    r"getwindowsversion|add_dll_directory|startupinfo",
    "darwin": r"mac ?os\w*|osx|darwin|appkit|objc|_scproxy",
    "linux": r"linux|posix|unix|fcntl|termios|pwd|grp|_?curses",
}
_OTHER_PLATFORMS = "|".join(words for platform, words in _PLATFORMS.items() if platform != sys.platform)


class Waiver(Enum):
    """Each has the words that follow the step's name in a message, and that message's severity and cause.

    One with no severity gets no message, as the fault behind it is reported for another step.
    """

    EARLIER_FAILURE = ("was not run, as an earlier step failed", None)
    TORCH_FAILS_TOO = ("failed as plain torch does", None)
    GPU_NOT_REQUIRED = ("was not checked, as the GPU is busy or does not work", "warning", "gpu-unusable")
    GPU_OPTIONAL = ("failed on the GPU", "warning")
    NO_NETWORK = ("was not checked, as there is no network during the check", "warning")
    NO_DRIVER = ("was not checked, as there is no GPU driver", "warning")
    NO_DISPLAY = ("was not checked, as there is no display", "warning")
    KNOWN_LIMITATION = ("failed", "warning", "python-dependency")
    FILE_NOT_SHIPPED = ("was not run", "note")
    OPTIONAL_FEATURE = ("was not checked, as it needs an optional package", "note")
    OTHER_PLATFORM = ("is for another platform", "note")
    NOT_FOR_IMPORT = ("was not checked, as it is a program or a plain library", "note")
    OUT_OF_TIME = ("was not checked, for lack of time", "note")
    NOT_OFFERED = ("was not checked, as the package lists that name and does not offer it here", "warning")
    NOT_SEARCHED = ("were not searched for names that its dependencies lack", "note")
    OPTIONAL_IMPORT = ("was not checked, as it needs something that the package does not require", "warning")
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
        self._libraries_loaded = {path for each in outcomes.values() for path, error in each.libraries if not error}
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
            self._part_for_another_machine,
            self._optional_feature,
            self._name_not_offered,
            self._program,
            self._library_in_use,
            self._optional_import,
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
        if wants_a_display(outcome) and (step.is_side_step or not has_ops):  # a missing libGL counts against ops
            return Waiver.NO_DISPLAY
        if step.package in self.need_a_driver:
            return Waiver.NO_DRIVER
        return None

    def _limit_of_an_example(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        if step.limitation and not outcome.has_library:
            return Waiver.KNOWN_LIMITATION
        if outcome.unshipped:
            return Waiver.FILE_NOT_SHIPPED
        return None

    def _part_for_another_machine(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        if not step.is_side_step or outcome.crashed:
            return None
        if not self._installation.has_gpu and _NO_CUDA.search(outcome.root_error):
            return Waiver.NO_DRIVER
        if _is_named_for_another_platform(step, outcome) or _wants_another_platform(outcome):
            return Waiver.OTHER_PLATFORM
        return None

    def _name_not_offered(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive a lazy name that the package's own loader denies with no error behind it.

        A loader does so for the names of a part that it has left out, for want of an optional package.
        """
        if not outcome.name or outcome.causes or not outcome.statement.startswith("raise"):
            return None
        denies_it = re.match(rf"AttributeError: .*\b{outcome.name}\W*$", outcome.summary)
        if denies_it and self._installation.owners_of_files(outcome.files[-1:]) == [step.package]:
            return Waiver.NOT_OFFERED
        return None

    def _program(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive a side module that ran as a script does: it read its arguments, or ended with success."""
        if not step.is_side_step:
            return None
        wants_arguments = outcome.exit is not None and any(map(_PARSES_ARGUMENTS.search, outcome.files))
        shows_usage = (outcome.exit or "").lower().startswith("usage") or "argv" in outcome.statement
        if outcome.exit == "0" or wants_arguments or shows_usage or _NOT_A_MODULE.search(outcome.root_error):
            return Waiver.NOT_FOR_IMPORT
        return None

    def _library_in_use(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive a compiled side module that its package has loaded under another name, and that loads only once."""
        refused = {path for path, error in outcome.libraries if error and error.startswith(outcome.root_error)}
        if step.imports_side_module and refused & self._libraries_loaded:
            return Waiver.NOT_FOR_IMPORT
        return None

    def _optional_import(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive a side module for want of what the package itself imports without, and does not require."""
        if not step.is_side_step:
            return None
        if self._fails_in_an_unused_extra(step.package, outcome) or _NO_SYSTEM_LIBRARY.search(outcome.root_error):
            return Waiver.OPTIONAL_IMPORT
        if step.imports_side_module and outcome.missing and self._is_foreign(outcome.missing, step.package):
            return Waiver.OPTIONAL_IMPORT
        swallowed = _swallowed_import(outcome)
        if swallowed and self._is_foreign(swallowed, step.package):
            return Waiver.OPTIONAL_IMPORT
        return None

    def _is_foreign(self, module: str, importer: str) -> bool:
        """Return whether a missing module is of a package that is neither installed nor one that must be."""
        if self._installation.owner_of_module(module):
            return False
        return self._installation.provider(module, importer) not in self._absent_extras(importer).get("mim", ())

    def _fails_in_an_unused_extra(self, package: str, outcome: Outcome) -> bool:
        """Return whether the error is about a package that only extras name, of which none is installed whole."""
        installation = self._installation
        culprit = installation.owner_of_module(outcome.module) if outcome.module else None
        if culprit in (None, TORCH) or culprit in installation.with_dependencies(package):
            return False
        absent = self._absent_extras(package)
        extras = [extra for extra, names in installation.extras(package).items() if culprit in names]
        return bool(extras) and all(absent[extra] for extra in extras)

    def _optional_feature(self, step: ProofStep, outcome: Outcome) -> Optional[Waiver]:
        """Waive a part of a package that failed only for want of a dependency which it calls optional."""
        if not step.may_be_optional:
            return None
        if outcome.missing is None:
            is_optional = _asks_for_a_package(outcome) or self._is_for_an_absent_extra(step, outcome)
        else:
            is_optional = self._is_optional_module(outcome.missing, step.package, outcome.deliberate)
        return Waiver.OPTIONAL_FEATURE if is_optional else None

    def _is_for_an_absent_extra(self, step: ProofStep, outcome: Outcome) -> bool:
        """Return whether a module that is named after an absent extra wants a name that its own package withholds."""
        if not (step.imports_side_module and outcome.root_error.startswith("ImportError: cannot import name")):
            return False
        if not outcome.module or self._installation.owner_of_module(outcome.module) != step.package:
            return False
        absent = self._absent_extras(step.package)
        words = step.label.rpartition(".")[2].split("_")
        return any(absent.get(word) and not _NOT_A_FEATURE.fullmatch(word) for word in words)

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


def _asks_for_a_package(outcome: Outcome) -> bool:
    """Return whether the root error is a package's own word that something is not installed."""
    error = outcome.root_error
    if not outcome.declined or _OBJECTS_TO_A_VERSION.search(error):
        return False
    return error.startswith(("ImportError", "ModuleNotFoundError")) or bool(_ASKS_FOR_A_PACKAGE.search(error))


def _swallowed_import(outcome: Outcome) -> Optional[str]:
    """Return the module from which a name that is not defined would have come, had a guarded import been made."""
    undefined = re.match(r"NameError: name '(\w+)'", outcome.root_error)
    if not (undefined and outcome.files):
        return None
    try:
        with open(outcome.files[-1], errors="replace") as file:
            source = file.read()
    except OSError:
        return None
    guarded = re.search(rf"(?m)^[ \t]+(?=.*\b{undefined.group(1)}\b)(?:from|import) (\w+)", source)
    return guarded.group(1) if guarded else None


def _is_named_for_another_platform(step: ProofStep, outcome: Outcome) -> bool:
    name = (outcome.name or step.label.rpartition(".")[2]).lower()
    return bool(re.fullmatch(_OTHER_PLATFORMS, name)) and name != "windows"  # which are a signal's, as often


def _wants_another_platform(outcome: Outcome) -> bool:
    evidence = outcome.root_error.partition("\n")[0].replace("'windows'", "")
    if evidence.startswith("AssertionError"):
        evidence += " " + outcome.statement
    return bool(re.search(rf"(?i)(?<![\w./])({_OTHER_PLATFORMS})\b(?![./]\w)", evidence))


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
