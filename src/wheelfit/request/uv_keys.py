"""uv's settings, sorted by what wheelfit does with each."""

from __future__ import annotations

from collections.abc import Iterator

from wheelfit.catalog.table import Table
from wheelfit.text import did_you_mean

INDEXES = ("index", "index-url", "extra-index-url", "find-links", "no-index")
AGE = ("exclude-newer", "exclude-newer-package")
TRUST = ("allow-insecure-host", "keyring-provider")
REQUIREMENTS = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")
PORTABLE = ("index", "index-url", "extra-index-url", "index-strategy", *AGE, *TRUST)
"""What a lock for a stated target takes from the machine: without these it could get a public or a too new file."""
HONOURED = (
    *INDEXES,
    *AGE,
    *TRUST,
    *REQUIREMENTS,
    *("index-strategy", "prerelease", "torch-backend", "require-hashes", "compile-bytecode"),
    *("no-build", "no-build-package", "only-binary", "no-build-isolation"),
)

_UNSUPPORTED = (
    *("dependency-metadata", "no-binary", "no-binary-package", "prerelease-package", "no-sources-package"),
    *("build-constraint-dependencies", "config-settings", "config-settings-package", "extra-build-variables"),
    *("no-deps", "extra", "all-extras", "group", "target", "prefix"),  # in the pip table
    *("override", "exclude", "build-constraint"),  # the variables that name files
)
_CHOICES = {
    "resolution": ("highest",),
    "prerelease": ("allow", "if-necessary", "explicit", "if-necessary-or-explicit"),
}


def unsupported(table: Table) -> Iterator[str]:
    """Yield the keys whose values would change what is installed, and are not followed."""
    for key, value in table.values.items():
        is_scoped = key in REQUIREMENTS and not all(isinstance(item, str) for item in table.get(key, list))
        if is_scoped or (key in _UNSUPPORTED and value) or value not in _CHOICES.get(key, [value]):
            yield key


def misspelt(table: Table) -> Iterator[tuple[str, str]]:
    """Yield each key that looks like a typo of one about indexes or age, with a sentence that suggests that one."""
    for key in table.values:
        if key in HONOURED or key in _UNSUPPORTED or key.startswith("emit-"):
            continue
        if hint := did_you_mean(key, (*INDEXES, *AGE)):
            yield key, hint
