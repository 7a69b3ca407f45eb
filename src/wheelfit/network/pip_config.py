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

from packaging.utils import canonicalize_name

from wheelfit.findings import bad_input
from wheelfit.network.index_rules import IndexLocation, IndexRules
from wheelfit.network.urls import without_secrets
from wheelfit.network.variables import hide_secrets
from wheelfit.util.dates import pip_cutoff
from wheelfit.util.files import read_user_file

_TRUE = ("1", "true", "yes", "on", "y", "t")
_FALSE = ("0", "false", "no", "off", "n", "f")
AGE_OPTION = "--exclude-newer"
_INDEX_KEYS = ("index-url", "extra-index-url", "find-links")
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

_Layer = dict[str, tuple[str, str]]
"""The settings of one source: by key, the text and where it was read."""


@dataclass(frozen=True)
class PipSettings:
    index_url: str | None = None
    configured_index: str | None = None
    """The index of this machine's configuration, whatever the options say."""
    pips_index: str | None = None
    """The index of pip's configuration alone. In ``configured_index``, uv's takes precedence."""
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
    exclude_newer_indexes: Mapping[str, datetime | None] = field(default_factory=dict)
    """uv's limits by package, and by the key of an index. They come before ``exclude_newer``, in that order."""
    as_of: datetime | None = None
    config_settings: tuple[tuple[str, str, str], ...] = ()
    """For build backends: a requirement's name or URL, a key and a value."""
    build_isolation: bool = True
    break_system_packages: bool = False
    require_hashes: bool = False
    require_virtualenv: bool = False
    keyring: bool = False
    compile_bytecode: bool = False
    rules: IndexRules = field(default_factory=IndexRules)
    logins: tuple[str, ...] = ()
    """URLs that may hold credentials, including those that other settings have overridden."""
    origins: Mapping[str, str] = field(default_factory=dict)
    """For each index of pip's configuration, the variable or the file that names it."""
    not_followed: tuple[str, ...] = ()
    """The settings that wheelfit ignores, with which pip would install other things or elsewhere; by their origin."""

    @property
    def index_urls(self) -> tuple[str, ...]:
        if self.no_index:
            return ()
        urls = list(self.extra_index_urls)
        if self.rules.has_default:
            urls.insert(0, self.index_url or default_index())
        return tuple(dict.fromkeys(urls))

    def age_limit(self, name: str) -> datetime | None:
        """Return the time before which a package's files must have been uploaded, on an index with no own limit."""
        return self.exclude_newer_packages.get(name, self.exclude_newer)

    def is_only_binary(self, name: str) -> bool:
        """Return whether a package's sdists are ruled out."""
        return any(canonicalize_name(each) in (":all:", name) for each in self.only_binary)


def with_age_limit(settings: PipSettings, limit: datetime | None, origin: str) -> PipSettings:
    """Add a limit on the age of files. Of two, the earlier one holds; but ``--exclude-newer`` always does."""
    if origin == AGE_OPTION:
        return replace(settings, exclude_newer=limit, exclude_newer_origin=origin)
    if settings.exclude_newer_origin == AGE_OPTION:
        return settings
    if limit is None or (settings.exclude_newer and settings.exclude_newer <= limit):
        return settings
    return replace(settings, exclude_newer=limit, exclude_newer_origin=origin)


def with_index(settings: PipSettings, option: str, location: str) -> PipSettings:
    """Add an index or a find-links page that an option or a project's file names."""
    named = (*settings.rules.named, IndexLocation(location, option == "--find-links"))
    settings = replace(settings, rules=replace(settings.rules, named=named), logins=(*settings.logins, location))
    if option == "--index-url":
        return replace(settings, index_url=location, rules=replace(settings.rules, has_default=True))
    if option == "--find-links":
        return replace(settings, find_links=(*settings.find_links, location))
    if option == "--extra-index-url":
        return replace(settings, extra_index_urls=(*settings.extra_index_urls, location))
    return settings


def default_index() -> str:
    """Return the URL of the index that pip uses when none is configured."""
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
            value = float(self.texts.get(key, default))
            if 0 <= value < 1e6:
                return value
        raise bad_input(f"pip's setting {key} is {self.texts[key]!r}, which is not a usable number.")

    def names(self, key: str) -> tuple[str, ...]:
        """Return the items of a list that is separated by commas or spaces."""
        return tuple(self.texts.get(key, "").replace(",", " ").split())

    def index_urls(self) -> Iterator[tuple[str, str]]:
        """Yield each index and find-links page, with the variable or the file that names it."""
        for key in _INDEX_KEYS:
            for url in self.words(key):
                yield url, self.origins[key]

    def not_followed(self) -> tuple[str, ...]:
        return tuple(self.origins[key] for key in _NOT_FOLLOWED if self.texts.get(key, "no").lower() not in _FALSE)

    def update(self, layer: _Layer) -> None:
        """Take the settings of a stronger source. An empty one counts as not set."""
        for key, (text, origin) in layer.items():
            if not text:
                continue
            if key in (*_INDEX_KEYS, "constraint"):
                text = hide_secrets(_variable(key), text)
            self.texts[key] = text
            self.origins[key] = origin


def _read_values(prefix: Path | None) -> _Values:
    sections: dict[str, _Layer] = {"global": {}, "install": {}}
    for file in _config_files(prefix):
        parser = _parse(file)
        for name in sections.keys() & parser.sections():
            sections[name].update({_key(key): (text, f"{_key(key)} in {file}") for key, text in parser.items(name)})
    variables = {_key(name[4:]): (text, name) for name, text in os.environ.items() if name.startswith("PIP_")}
    values = _Values({}, {})
    for layer in (*sections.values(), variables):
        values.update(layer)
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
    words = values.words
    flag = values.flag
    number = values.number
    age_origin = values.origins.get("uploaded-prior-to", "")
    return PipSettings(
        index_url=values.get("index-url"),
        configured_index=values.get("index-url"),
        pips_index=values.get("index-url"),
        logins=tuple(url for url, _ in values.index_urls()),
        origins={without_secrets(url): origin for url, origin in values.index_urls()},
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
        only_binary=values.names("only-binary"),
        cert=values.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
        client_cert=values.get("client-cert"),
        proxy=values.get("proxy"),
        timeout=number("timeout", PipSettings.timeout) or PipSettings.timeout,
        retries=int(number("retries", PipSettings.retries)),
        pre=flag("pre"),
        prefer_binary=flag("prefer-binary"),
        build_isolation=not values.get("no-build-isolation") or flag("no-build-isolation"),  # pip reads it inverted
        break_system_packages=flag("break-system-packages"),
        not_followed=values.not_followed(),
    )


def _key(name: str) -> str:
    key = name.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(key, key)


def _config_files(prefix: Path | None) -> Iterator[Path]:
    """Yield pip's configuration files, weakest first: the machine's, the user's, the environment's, PIP_CONFIG_FILE."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    folders = _machine_folders()
    if not (named and os.path.exists(named)):
        folders += _user_folders()
    if prefix:
        folders.append(prefix)
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    yield from (folder / name for folder in folders)
    if named:
        yield Path(named)


def _machine_folders() -> list[Path]:
    if sys.platform == "win32":
        return [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")]
    if sys.platform == "darwin":
        return [Path("/Library/Application Support/pip")]
    xdg_folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*(Path(folder, "pip") for folder in xdg_folders), Path("/etc")]


def _user_folders() -> list[Path]:
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return [home / "pip", Path(os.environ.get("APPDATA", home), "pip")]
    if sys.platform == "darwin":
        return [home / ".pip", home / ".config/pip", home / "Library/Application Support/pip"]
    return [home / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
