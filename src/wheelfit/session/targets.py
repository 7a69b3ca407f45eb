"""From options to the target that they mean."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from wheelfit.catalog.model import Catalog
from wheelfit.findings import Cause, Finding, WheelfitError, bad_input, note, warning
from wheelfit.install.pending import unfinished
from wheelfit.options import Options
from wheelfit.target.describe import of_one_maker, parse_build, parse_torch, with_hardware, with_interpreter
from wheelfit.target.detect import detect
from wheelfit.target.jetson import only_gpu_build
from wheelfit.target.locate import active, locate, python_in
from wheelfit.target.model import AnyTarget, Driver, Environment, LiveTarget, Target, Torch, numbers
from wheelfit.target.saved import difference, read_targets
from wheelfit.text import command


def local_target(options: Options) -> tuple[LiveTarget, list[Finding]]:
    """Detect the environment that a command changes or runs. Target files lend it their GPUs, driver and glibc."""
    if options.describes:
        raise bad_input(
            "--torch, --cuda, --python-version, --platform, --glibc and --cxx11-abi describe a target that is not "
            "here, so they go with env, find, inspect, lock, explain and install --dry-run only."
        )
    target = _detect(options)
    saved = _saved(options)
    findings = _unfinished(target)
    if saved and (different := difference(saved, target)):
        findings.append(warning(Cause.CONFLICT, f"--target describes another environment: {different}."))
    return with_machines(target, saved, options), findings


def any_target(options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Return the target of a command that only looks: from the options, then target files, then the environment."""
    saved = _saved(options)
    findings: list[Finding] = []
    target: Target
    if options.python is not None or not (options.describes or saved):
        target = _detect(options)
    else:
        target = detect(active() or Path(sys.executable))
    if saved and difference(saved, target):
        target = saved
    if options.describes:
        target, findings = _as_described(target, options, catalog)
    return with_machines(target, saved, options), [*findings, *_unfinished(target)]


def _as_described(target: Target, options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Return a target with the Python, platform and torch that the options describe."""
    if options.platform is not None and (options.platform.partition("-")[0] != target.platform or target.jetpack):
        target = replace(target, driver=Driver())
    target = with_interpreter(target, options.python_version, options.platform, options.glibc)
    torch, findings = _described_torch(target, options, catalog)
    return replace(target, torch=torch), findings


def stated_target(options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Return the target that the options describe, taking nothing from this machine."""
    bare = Target("3", "linux", "x86_64", {})
    target, findings = _as_described(bare, replace(options, platform=options.platform or "linux"), catalog)
    return with_hardware(target, options.gpus, options.driver), findings


def passed_over(environment: Environment, options: Options) -> list[Finding]:
    """Return a note on an environment that the user may have meant, if none was named and another was found first."""
    if options.python is not None:
        return []
    others = {Path(".venv"): "is in this folder"}
    if "ipykernel" in sys.modules or (find_spec("torch") is not None and not os.environ.get("VIRTUAL_ENV")):
        others[Path(sys.prefix)] = "runs this wheelfit"
    for folder, where in others.items():
        if python_in(folder) and folder.resolve() != environment.prefix:
            message = f"This is about {environment.prefix}, not {folder}, which {where}."
            return [note(Cause.OTHER_ENVIRONMENT, message, fix=f"To choose that, add {command('--python', folder)}")]
    return []


def require_finished(target: Target) -> None:
    """Refuse an environment that an interrupted install has left half changed."""
    if target.environment and (findings := unfinished(target.environment)):
        raise WheelfitError(*findings)


def _detect(options: Options) -> LiveTarget:
    target = detect(locate(options.python))
    here = target.environment
    if not options.user:
        return target
    if here.user_scheme is None:
        raise bad_input(f"--user: {here.python} does not look in the user's folder; leave the option out.")
    return replace(target, environment=here.installing_to(here.user_scheme))


def _saved(options: Options) -> Target | None:
    if not options.targets:
        return None
    return read_targets([Path(file) for file in options.targets])


def _unfinished(target: Target) -> list[Finding]:
    if target.environment is None:
        return []
    return [finding.softened() for finding in unfinished(target.environment)]


def with_machines(target: AnyTarget, saved: Target | None, options: Options) -> AnyTarget:
    """Return the target with the GPUs, driver and glibc that the options and the target files name."""
    if saved is None:
        return with_hardware(target, options.gpus, options.driver)
    named = with_hardware(replace(target, driver=Driver()), options.gpus, options.driver).driver
    driver = named if options.driver else saved.driver
    driver = replace(driver, gpus=of_one_maker([*saved.driver.gpus, *named.gpus]), named=True)
    if target.platform != "linux":
        return replace(target, driver=driver, glibc=None)
    oldest = min(filter(None, (target.glibc, saved.glibc)), key=numbers, default=None)
    return replace(target, driver=driver, glibc=options.glibc or oldest)


def _described_torch(target: Target, options: Options, catalog: Catalog) -> tuple[Torch | None, list[Finding]]:
    """Return the torch that ``--torch``, ``--cuda`` and ``--cxx11-abi`` describe."""
    torch = target.torch
    findings: list[Finding] = []
    if options.torch is not None:
        torch, findings = _named_torch(options.torch, options.cuda, target, catalog)
    if torch is None:
        if options.cuda is not None or options.cxx11_abi is not None:
            raise bad_input("--cuda and --cxx11-abi describe a torch, and there is none here: add --torch.")
        return None, []
    if options.cuda is not None:
        build = Torch.of(torch.version, parse_build(options.cuda))
        torch = replace(build, cxx11_abi=torch.cxx11_abi, folder=torch.folder)
    if options.cxx11_abi is not None:
        torch = replace(torch, cxx11_abi=options.cxx11_abi)
    return torch, findings


def _named_torch(text: str, cuda: str | None, target: Target, catalog: Catalog) -> tuple[Torch, list[Finding]]:
    """Return the torch that ``--torch`` names. If neither its label nor ``--cuda`` gives a build, that is PyPI's."""
    version, label = parse_torch(text)
    if label and cuda and parse_build(label) != parse_build(cuda):
        raise bad_input(f"--torch {text} and --cuda {cuda} contradict each other.")
    if build := cuda or label or only_gpu_build(target):
        return Torch.of(version, parse_build(build)), []
    torch = Torch.of(version, catalog.torches.pypi_device(Torch(version), target))
    message = f"--torch names no build, so PyPI's is taken: {torch}."
    return torch, [note(Cause.NOT_CHECKED, message, "torch", "Name another with --cuda.")]
