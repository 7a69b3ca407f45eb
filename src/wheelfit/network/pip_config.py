"""pip's settings, from its configuration files and ``PIP_*`` variables."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from urllib.parse import urljoin

from wheelfit.findings import bad_input
from wheelfit.network.index_rules import IndexRules, Place
from wheelfit.network.urls import without_secrets
from wheelfit.network.variables import hide_secrets
from wheelfit.util.dates import pip_cutoff
from wheelfit.util.files import read_user_file

_TRUE = ("1", "true", "yes", "on", "y", "t")
_FALSE = ("0", "false", "no", "off", "n", "f")
AGE_OPTION = "--exclude-newer"
_PLACES = ("index-url", "extra-index-url", "find-links")
_NOT_FOLLOWED = (
    "target",
    "prefix",
    "root",
    "user",
    "dry-run",
    "no-deps",
    "no-dependencies",
    "no-binary",
    "requirement",
)
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True)
class PipSettings:
    index_url: str | None = None
    configured_index: str | None = None
    """The index of this machine's configuration, whatever the options say."""
    pips_index: str | None = None
    """That of pip's configuration alone. uv's comes before it."""
    extra_index_urls: tuple[str, ...] = ()
    no_index: bool = False
    find_links: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    timeout: float = 30
    retries: int = 3
    pre: bool = False
    prefer_binary: bool = False
    exclude_newer: datetime | None = None
    exclude_newer_origin: str = ""
    """The option, variable or setting that gave it."""
    exclude_newer_packages: Mapping[str, datetime | None] = field(default_factory=dict)
    exclude_newer_places: Mapping[str, datetime | None] = field(default_factory=dict)
    """uv's limits by package, and by the key of an index. They come before ``exclude_newer``, in that order."""
    as_of: datetime | None = None
    config_settings: tuple[tuple[str, str, str], ...] = ()
    """For build backends: a requirement's name or URL, a key and a value."""
    build_isolation: bool = True
    break_system_packages: bool = False
    require_hashes: bool = False
    require_virtualenv: bool = False
    keyring: bool = False
    rules: IndexRules = field(default_factory=IndexRules)
    logins: tuple[str, ...] = ()
    """URLs that may hold credentials, although other settings may have taken their place."""
    origins: Mapping[str, str] = field(default_factory=dict)
    """For each index of pip's configuration, the variable or the file that names it."""
    not_followed: tuple[str, ...] = ()
    """The settings with which pip would install something else, or elsewhere; each by its variable or its place."""

    @property
    def index_urls(self) -> tuple[str, ...]:
        if self.no_index:
            return ()
        default = [self.index_url or default_index()] if self.rules.has_default else []
        return tuple(dict.fromkeys([*default, *self.extra_index_urls]))

    def age_limit(self, name: str) -> datetime | None:
        """Return the time before which a package's files must have been uploaded, on an index with no own limit."""
        return self.exclude_newer_packages.get(name, self.exclude_newer)


def with_age_limit(settings: PipSettings, limit: datetime | None, origin: str) -> PipSettings:
    """Add a limit on the age of files. Of two, the earlier one holds; but ``--exclude-newer`` always does."""
    if origin == AGE_OPTION:
        return replace(settings, exclude_newer=limit, exclude_newer_origin=origin)
    if settings.exclude_newer_origin == AGE_OPTION:
        return settings
    if limit is None or (settings.exclude_newer and settings.exclude_newer <= limit):
        return settings
    return replace(settings, exclude_newer=limit, exclude_newer_origin=origin)


def with_place(settings: PipSettings, option: str, location: str) -> PipSettings:
    """Add an index or a find-links page that an option or a project's file names."""
    named = (*settings.rules.named, Place(location, option == "--find-links"))
    settings = replace(settings, rules=replace(settings.rules, named=named), logins=(*settings.logins, location))
    if option == "--index-url":
        return replace(settings, index_url=location, rules=replace(settings.rules, has_default=True))
    if option == "--find-links":
        return replace(settings, find_links=(*settings.find_links, location))
    if option == "--extra-index-url":
        return replace(settings, extra_index_urls=(*settings.extra_index_urls, location))
    return settings


def default_index() -> str:
    """Give the URL of the index that pip uses when none is configured."""
    from distlib.index import DEFAULT_INDEX

    return urljoin(str(DEFAULT_INDEX), "/simple/")


@dataclass(frozen=True)
class _Values:
    """pip's settings as text, and the variable or the file that gave each."""

    texts: dict[str, str]
    origins: dict[str, str]

    def get(self, key: str) -> str | None:
        return self.texts.get(key)

    def words(self, key: str) -> tuple[str, ...]:
        return tuple(self.texts.get(key, "").split())

    def flag(self, key: str) -> bool:
        text = self.texts.get(key, "no").lower()
        if text not in (*_TRUE, *_FALSE):
            raise bad_input(f"{self.origins[key]} is {self.texts[key]!r}, which is neither true nor false.")
        return text in _TRUE

    def number(self, key: str, default: float) -> float:
        with suppress(ValueError):
            if 0 <= (value := float(self.texts.get(key, default))) < 1e6:
                return value
        raise bad_input(f"pip's setting {key} is {self.texts[key]!r}, which is not a usable number.")


def _read_values(prefix: Path | None) -> _Values:
    sections: dict[str, dict[str, tuple[str, str]]] = {"global": {}, "install": {}}
    for file in _config_files(prefix):
        parser = _parse(file)
        for name in sections.keys() & parser.sections():
            sections[name].update({_key(key): (text, f"{_key(key)} in {file}") for key, text in parser.items(name)})
    variables = {_key(name[4:]): (text, name) for name, text in os.environ.items() if name.startswith("PIP_")}
    values = _Values({}, {})
    for layer in (*sections.values(), variables):
        for key, (text, origin) in layer.items():
            if text:
                values.texts[key] = hide_secrets(_variable(key), text) if key in (*_PLACES, "constraint") else text
                values.origins[key] = origin
    return values


def _parse(file: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    if os.path.isfile(file) and os.access(file, os.R_OK):  # pip too passes over one that it may not read
        try:
            parser.read_string(read_user_file(file), str(file))
        except configparser.Error as error:
            raise bad_input(f"pip's configuration is not valid: {' '.join(str(error).split())}") from None
    return parser


def _variable(key: str) -> str:
    return f"PIP_{key.upper().replace('-', '_')}"


def pip_settings(prefix: Path | None) -> PipSettings:
    """Return the settings that ``pip install`` would have in the environment at ``prefix``."""
    values = _read_values(prefix)
    words, flag, number = values.words, values.flag, values.number
    age_origin = values.origins.get("uploaded-prior-to", "")
    return PipSettings(
        index_url=values.get("index-url"),
        configured_index=values.get("index-url"),
        pips_index=values.get("index-url"),
        logins=tuple(url for key in _PLACES for url in words(key)),
        origins={without_secrets(url): values.origins[key] for key in _PLACES for url in words(key)},
        exclude_newer=pip_cutoff(values.get("uploaded-prior-to"), age_origin),
        exclude_newer_origin=age_origin,
        require_hashes=flag("require-hashes"),
        require_virtualenv=flag("require-virtualenv") or flag("require-venv"),
        keyring=values.get("keyring-provider") in ("subprocess", "import"),
        extra_index_urls=words("extra-index-url"),
        no_index=flag("no-index"),
        find_links=words("find-links"),
        constraints=words("constraint"),
        trusted_hosts=words("trusted-host"),
        only_binary=tuple(name for word in words("only-binary") for name in word.split(",") if name),
        cert=values.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
        client_cert=values.get("client-cert"),
        proxy=values.get("proxy"),
        timeout=number("timeout", PipSettings.timeout) or PipSettings.timeout,
        retries=int(number("retries", PipSettings.retries)),
        pre=flag("pre"),
        prefer_binary=flag("prefer-binary"),
        build_isolation=not values.get("no-build-isolation") or flag("no-build-isolation"),  # pip reads it inverted
        break_system_packages=flag("break-system-packages"),
        not_followed=tuple(
            values.origins[key] for key in _NOT_FOLLOWED if (values.get(key) or "no").lower() not in _FALSE
        ),
    )


def _key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(key, key)


def _config_files(prefix: Path | None) -> Iterator[Path]:
    """List them, weakest first: the machine's, the user's, the environment's, then PIP_CONFIG_FILE."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        name = "pip.ini"
        machine = [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")]
        user = [home / "pip", Path(os.environ.get("APPDATA", home), "pip")]
    elif sys.platform == "darwin":
        name = "pip.conf"
        machine = [Path("/Library/Application Support/pip")]
        user = [home / ".pip", home / ".config/pip", home / "Library/Application Support/pip"]
    else:
        name = "pip.conf"
        machine = [Path(d, "pip") for d in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
        machine.append(Path("/etc"))
        user = [home / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    if named and os.path.exists(named):
        user = []
    yield from (folder / name for folder in (*machine, *user, *([prefix] if prefix else [])))
    if named:
        yield Path(named)
