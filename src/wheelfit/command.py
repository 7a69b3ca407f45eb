"""A command as the user gave it, and the way back from that to a command line."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from wheelfit.findings import Cause, Finding, Fix
from wheelfit.options import DEFAULT_TIMEOUT, Options, PathLike

_DESCRIBE_A_TARGET = ("find", "lock")
_READ_INDEXES = ("install", "check", "find", "lock", "build")
_CAN_BE_REPEATED = ("install", "setup", "check", "lock", "sync", "add", "remove")
_NOT_TAKEN: dict[str, dict[str, object]] = {
    "find": {"gpus": (), "driver": None, "patch": False, "link_mode": None, "compile_bytecode": None},
    "lock": {"link_mode": None, "compile_bytecode": None},
    "build": {"patch": False, "pre": False, "link_mode": None, "compile_bytecode": None},
}
"""By command, the options for sources that it does not take, each with its default."""


@dataclass(frozen=True)
class Command:
    """The fields are the parameters of ``install_packages``. A command leaves those that it lacks at their defaults."""

    verb: str
    options: Options = field(default_factory=Options)
    arguments: Sequence[str] = ()
    """The words that are no options, such as requirements."""
    own_options: Sequence[str] = ()
    """The options that only this command has, as they are written."""

    requirement_files: Sequence[PathLike] = ()
    constraint_files: Sequence[PathLike] = ()
    editables: Sequence[PathLike] = ()

    torch_backend: str | None = None
    change_torch: bool = False
    upgrade: bool = False
    upgrade_packages: Sequence[str] = ()
    force_reinstall: bool = False
    no_deps: bool = False
    python_headers: bool = False
    build: bool = False
    jobs: int | None = None
    ignore: Sequence[Cause | str] = ()

    check: bool = True
    require_gpu: bool = False
    timeout: float = DEFAULT_TIMEOUT
    repeat: int = 1
    test: str | None = None

    dry_run: bool = False
    venv: PathLike | None = None
    keep_undo: bool = True
    break_system_packages: bool = False

    def with_options(self, **changes: object) -> Command:
        return replace(self, options=replace(self.options, **changes))  # type: ignore[arg-type]

    def argv(self, *more: str) -> tuple[str, ...]:
        """Return the words that follow ``wheelfit``, with ``more`` options. Advice is never a dry run."""
        options = self.options
        inputs = {
            "-e": self.editables,
            "-r": self.requirement_files,
            "-c": self.constraint_files,
            "--override": options.overrides,
            "--extra": options.extras,
            "--group": options.groups,
            "--skip": options.skip,
            "--with": options.include,
        }
        words = [self.verb, *self.arguments, *written(inputs), *self._choices(), *self.own_options, *more]
        if self.verb in _DESCRIBE_A_TARGET:
            words += [*_torch_argv(options), *_platform_argv(options)]
        else:
            words += written({"--python": options.python, "--user": options.user, "--venv": self.venv})
        return (*words, *_source_argv(options))

    def _choices(self) -> list[str]:
        timeout = None if self.timeout == DEFAULT_TIMEOUT else f"{self.timeout:g}"
        return written(
            {
                "--torch-backend": self.torch_backend,
                "--change-torch": self.change_torch,
                **_consents(self.options),
                "--build": self.build,
                "--jobs": self.jobs,
                "--upgrade": self.upgrade,
                "--upgrade-package": self.upgrade_packages,
                "--force-reinstall": self.force_reinstall,
                "--no-deps": self.no_deps,
                "--python-headers": self.python_headers,
                "--no-check": not self.check,
                "--require-gpu": self.require_gpu,
                "--test": self.test,
                "--check-timeout": timeout,
                "--repeat": None if self.repeat == 1 else self.repeat,
                "--no-undo": not self.keep_undo,
                "--break-system-packages": self.break_system_packages,
                "--ignore": sorted(cause.value for cause in Cause.parse_all(self.ignore)),
            }
        )

    def with_full_advice(self, finding: Finding, environment: PathLike | None = None) -> Finding:
        """Return a finding whose advised command runs as printed, on this command's environment and sources."""
        fix = finding.advice
        if fix is None or fix.is_whole:
            return finding
        if self.build and fix.if_building:
            return finding.with_fix(fix.if_building)
        if (finding.is_error or finding.cause is Cause.LEFT_OUT) and self._can_add(fix.again):
            text = "" if fix.command else fix.text
            more = [word for word in fix.again if not (word == "--build" and self.build)]
            return finding.with_fix(Fix(text, self.argv(*more), is_whole=True))
        if not fix.command:
            return finding
        whole = (*fix.command, *self._argv_for(fix.command, environment or self.venv))
        return finding.with_fix(replace(fix, command=whole, is_whole=True))

    def _can_add(self, words: Sequence[str]) -> bool:
        """Return whether this command takes these options, and was not given them already."""
        if not words or self.verb not in _CAN_BE_REPEATED:
            return False
        if words[0] == "--build":
            return self.verb != "sync" and not self.build
        if words[0] in ("--with", "--skip"):
            return self.verb in ("install", "setup", "lock")
        if words[0] == "--python-headers":
            return self.verb == "install" and not self.python_headers
        if words[0] == "--ignore":
            return words[1] not in self.ignore
        return True

    def _argv_for(self, advised: Sequence[str], venv: PathLike | None) -> list[str]:
        """Return the options that aim another command at this one's environment and sources."""
        verb = advised[0]
        options = self.with_options(**_NOT_TAKEN.get(verb, {})).options
        if venv and os.path.exists(venv):
            options = replace(options, python=venv)
        if "--python-version" in advised:
            options = replace(options, python_version=None)
        if verb in _DESCRIBE_A_TARGET:
            words = _platform_argv(options)
        else:
            words = written({"--python": options.python})
        if verb in _READ_INDEXES:
            words += [*_source_argv(options), *written(_consents(options))]
        if verb == "install" and options.user:
            words.append("--user")
        return words


def _consents(options: Options) -> dict[str, object]:
    return {"--community": options.community, "--patch": options.patch}


def _torch_argv(options: Options) -> list[str]:
    abi = {True: "yes", False: "no", None: None}[options.cxx11_abi]
    return written({"--torch": options.torch, "--cuda": options.cuda, "--cxx11-abi": abi})


def _platform_argv(options: Options) -> list[str]:
    return written(
        {
            "--python": options.python,
            "--python-version": options.python_version,
            "--platform": options.platform,
            "--glibc": options.glibc,
        }
    )


def _source_argv(options: Options) -> list[str]:
    """Return the options that say where wheels come from, and what they must run on."""
    return written(
        {
            "--gpu": options.gpus,
            "--target": options.targets,
            "--indexes": options.indexes,
            "--allow-source": options.allow_sources,
            "--extra-index-url": options.extra_index_urls,
            "-f": options.find_links,
            "--trusted-host": options.trusted_hosts,
            "--only-binary": options.only_binary,
            "--driver": options.driver,
            "--mirror": options.mirror,
            "--cache-dir": options.cache_dir,
            "-i": options.index_url,
            "--exclude-newer": options.exclude_newer,
            "--as-of": options.as_of,
            "--link-mode": options.link_mode,
            "--compile-bytecode": options.compile_bytecode,
            "--no-compile-bytecode": options.compile_bytecode is False,
            "--offline": options.offline,
            "--no-index": options.no_index,
            "--pre": options.pre,
            "--no-build-isolation": options.no_build_isolation,
            "--require-hashes": options.require_hashes,
        }
    )


def written(values: Mapping[str, object]) -> list[str]:
    """Write options: a true one alone, one with a value before it, and one with several values before each."""
    words = []
    for option, value in values.items():
        if value is True:
            words.append(option)
        elif isinstance(value, Iterable) and not isinstance(value, str):
            for item in value:
                words += [option, _word(item)]
        elif value is not None and value is not False:
            words += [option, _word(value)]
    return words


def _word(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(value)
