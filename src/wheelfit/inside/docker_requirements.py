"""What the packages in an image require, and whether a lock would leave any of that unmet.

Markers and versions are read by the ``packaging`` that pip carries, as the step brings none of its own.
"""

import os
import re
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Container, Dict, Iterator, List, Mapping, NamedTuple

if TYPE_CHECKING:
    from wheelfit.inside.docker_common import ImagePackage, normalised
else:
    from docker_common import ImagePackage, normalised

_EXTRA = re.compile(r"""extra *== *['"]([^'"]+)""")


class DeclaredRequirement(NamedTuple):
    name: str
    text: str
    """The requirement as it is written, without its marker."""
    marker: str

    def applies(self, extra: str = "") -> bool:
        if not self.marker:
            return True
        if _packaging() is None:  # pip was removed after the build, so only the extra can be judged
            return extra in (_EXTRA.findall(self.marker) or [extra])
        with suppress(ValueError):
            return bool(_packaging().Requirement(f"{self.name}; {self.marker}").marker.evaluate({"extra": extra}))
        return False

    def allows(self, version: str) -> bool:
        """Return whether a version meets it. What cannot be read allows any."""
        if _packaging() is not None:
            with suppress(ValueError):
                return bool(_packaging().Requirement(self.text).specifier.contains(version, prereleases=True))
        return True


@lru_cache()
def _packaging() -> Any:
    for name in ("pip._vendor.packaging.requirements", "packaging.requirements"):
        with suppress(ImportError):
            return import_module(name)
    return None


def requirements_of(info: str) -> List[DeclaredRequirement]:
    """Return what a package's metadata requires on this machine, without any extra."""
    return [requirement for requirement in _declared(info) if requirement.applies()]


def extras_of(info: str) -> Dict[str, List[str]]:
    """Return the packages that each of a package's extras adds."""
    optional = [requirement for requirement in _declared(info) if not requirement.applies()]
    extras = {}
    for extra in _EXTRA.findall("\n".join(requirement.marker for requirement in optional)):
        if extra not in extras:
            extras[extra] = [requirement.name for requirement in optional if requirement.applies(extra)]
    return extras


def _declared(info: str) -> Iterator[DeclaredRequirement]:
    head = _read(info, "METADATA").partition("\n\n")[0]
    for line in re.findall(r"(?im)^Requires-Dist:(.*)", head) or _lines_of_requires_txt(_read(info, "requires.txt")):
        text, _, marker = line.partition(";")
        name = re.match(r"\s*([\w.-]+)", text)
        if name:
            yield DeclaredRequirement(normalised(name[1]), text.strip(), marker.strip())


def _lines_of_requires_txt(text: str) -> Iterator[str]:
    """Yield setuptools' list in the form of Requires-Dist lines. Its sections are headed ``[EXTRA:MARKER]``."""
    conditions: List[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if not line.startswith("["):
            yield f"{line}; {' and '.join(conditions)}"
            continue
        extra, _, marker = line.strip("[]").partition(":")
        conditions = []
        if marker:
            conditions.append(f"({marker})")
        if extra:
            conditions.append(f'extra == "{extra}"')


def _read(info: str, name: str) -> str:
    with suppress(OSError), open(os.path.join(info, name), encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""


def broken_requirements(
    present: Mapping[str, ImagePackage], incoming: Mapping[str, str], locked: Container[str]
) -> Iterator[str]:
    """Yield a sentence for each requirement that is met now, and would not be with the ``incoming`` versions.

    The ``locked`` packages are left out, as the lock has answered for theirs.
    """
    replaced = present.keys() & incoming.keys()
    if not replaced:
        return
    for name, package in sorted(present.items()):
        if name in locked:
            continue
        for requirement in requirements_of(package.info):
            needed = requirement.name
            if needed in replaced and _is_broken(requirement, present[needed].version, incoming[needed]):
                yield (
                    f"{name} {package.version} (installed) requires {requirement.text}, "
                    f"but the lock brings {needed} {incoming[needed]}."
                )


def _is_broken(requirement: DeclaredRequirement, old_version: str, new_version: str) -> bool:
    return requirement.allows(old_version) and not requirement.allows(new_version)
