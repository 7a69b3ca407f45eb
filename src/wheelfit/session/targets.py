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
from wheelfit.target.describe import parse_build, parse_torch, with_hardware, with_interpreter
from wheelfit.target.detect import detect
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
    target, saved = _detect(options), _saved(options)
    findings = _unfinished(target)
    if saved and (different := difference(saved, target)):
        findings.append(warning(Cause.CONFLICT, f"--target describes another environment: {different}."))
    return with_machines(target, saved, options), findings


def any_target(options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Find the target of a command that only looks: from the options, then target files, then the environment."""
    saved, findings = _saved(options), list[Finding]()
    is_here = options.python is not None or not (options.describes or saved)
    target: Target = _detect(options) if is_here else detect(active() or Path(sys.executable))
    if saved and difference(saved, target):
        target = saved
    if options.describes:
        elsewhere = options.platform is not None and options.platform.partition("-")[0] != target.platform
        target = with_interpreter(target, options.python_version, options.platform, options.glibc)
        target = replace(target, driver=Driver() if elsewhere else target.driver)
        target = replace(target, torch=_described_torch(target, options, catalog, findings))
    return with_machines(target, saved, options), [*findings, *_unfinished(target)]


def stated_target(options: Options, catalog: Catalog) -> tuple[Target, list[Finding]]:
    """Make the target that the options describe, taking nothing from this machine."""
    bare, findings = Target("3", "linux", "x86_64", {}), list[Finding]()
    target = with_interpreter(bare, options.python_version, options.platform or "linux", options.glibc)
    target = replace(target, torch=_described_torch(target, options, catalog, findings))
    return with_hardware(target, options.gpus, options.driver), findings


def passed_over(environment: Environment, options: Options) -> list[Finding]:
    """Point out an environment that the user may have meant, where none was named and another was found first."""
    runs_here = "ipykernel" in sys.modules or (find_spec("torch") is not None and not os.environ.get("VIRTUAL_ENV"))
    others = {Path(".venv"): "is in this folder"}
    others |= {Path(sys.prefix): "runs this wheelfit"} if runs_here else {}
    return [
        note(
            Cause.OTHER_ENVIRONMENT,
            f"This is about {environment.prefix}, not {folder}, which {where}.",
            fix=f"To choose that, add {command('--python', folder)}",
        )
        for folder, where in others.items()
        if options.python is None and python_in(folder) and folder.resolve() != environment.prefix
    ][:1]


def require_finished(target: Target) -> None:
    """Refuse an environment that an interrupted install has left half changed."""
    if target.environment and (findings := unfinished(target.environment)):
        raise WheelfitError(*findings)


def _detect(options: Options) -> LiveTarget:
    target = detect(locate(options.python))
    here = target.environment
    if options.user and here.user_scheme is None:
        raise bad_input(f"--user: {here.python} does not look in the user's folder; leave the option out.")
    if options.user and here.user_scheme:
        return replace(target, environment=here.installing_to(here.user_scheme))
    return target


def _saved(options: Options) -> Target | None:
    return read_targets([Path(file) for file in options.targets]) if options.targets else None


def _unfinished(target: Target) -> list[Finding]:
    return [finding.softened() for finding in unfinished(target.environment)] if target.environment else []


def with_machines(target: AnyTarget, saved: Target | None, options: Options) -> AnyTarget:
    """Give the target the GPUs, driver and glibc that the options and the target files name."""
    if saved is None:
        return with_hardware(target, options.gpus, options.driver)
    named = with_hardware(replace(target, driver=Driver()), options.gpus, options.driver).driver
    driver = replace(named if options.driver else saved.driver, gpus=(*saved.driver.gpus, *named.gpus), named=True)
    glibc = options.glibc or min(filter(None, (target.glibc, saved.glibc)), key=numbers, default=None)
    return replace(target, driver=driver, glibc=glibc if target.platform == "linux" else None)


def _described_torch(target: Target, options: Options, catalog: Catalog, findings: list[Finding]) -> Torch | None:
    torch, build = target.torch, options.cuda
    if options.torch is not None:
        version, label = parse_torch(options.torch)
        if label and build and parse_build(label) != parse_build(build):
            raise bad_input(f"--torch {options.torch} and --cuda {build} contradict each other.")
        torch, build = Torch(version), build or label
        if build is None:
            build = catalog.torches.pypi_device(torch, target)
            message = f"--torch names no build, so PyPI's is taken: {Torch.of(version, build)}."
            findings.append(note(Cause.NOT_CHECKED, message, "torch", "Name another with --cuda."))
    if torch is None:
        if build is not None or options.cxx11_abi is not None:
            raise bad_input("--cuda and --cxx11-abi describe a torch, and there is none here: add --torch.")
        return None
    if build is not None:
        cuda, rocm = parse_build(build)
        torch = replace(torch, cuda=cuda, rocm=rocm)
    return torch if options.cxx11_abi is None else replace(torch, cxx11_abi=options.cxx11_abi)
