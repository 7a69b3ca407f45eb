"""pip's settings, from its configuration files and ``PIP_*`` variables; with uv's index variables laid over them."""

from __future__ import annotations

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from urllib.parse import urljoin

from wheelfit.findings import bad_input
from wheelfit.network.index_rules import IndexRules, Place, uv_variable
from wheelfit.network.urls import without_secrets
from wheelfit.util.files import read_user_file

_TRUE = ("1", "true", "yes", "on", "y", "t")
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@dataclass(frozen=True)
class PipSettings:
    index_url: str | None = None
    configured_index: str | None = None
    """The index of pip's own configuration, whatever the options say."""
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

    @property
    def index_urls(self) -> tuple[str, ...]:
        return (
            () if self.no_index else tuple(dict.fromkeys([self.index_url or default_index(), *self.extra_index_urls]))
        )


def with_place(settings: PipSettings, option: str, location: str) -> PipSettings:
    """Add an index or a find-links page that an option or a project's file names."""
    named = (*settings.rules.named, Place(location, option == "--find-links"))
    settings = replace(settings, rules=replace(settings.rules, named=named), logins=(*settings.logins, location))
    if option == "--index-url":
        return replace(settings, index_url=location)
    if option == "--find-links":
        return replace(settings, find_links=(*settings.find_links, location))
    if option == "--extra-index-url":
        return replace(settings, extra_index_urls=(*settings.extra_index_urls, location))
    return settings


def default_index() -> str:
    """Give the URL of the index that pip uses when none is configured."""
    from distlib.index import DEFAULT_INDEX

    return urljoin(str(DEFAULT_INDEX), "/simple/")


def pip_settings(prefix: Path | None) -> PipSettings:
    """Return the settings that ``pip install`` would have in the environment at ``prefix``."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    files: dict[str, Path] = {}
    for file in _config_files(prefix):
        if os.path.isfile(file) and os.access(file, os.R_OK):
            parser = configparser.RawConfigParser()
            try:
                parser.read_string(read_user_file(file), str(file))
            except configparser.Error as error:
                raise bad_input(f"pip's configuration is not valid: {' '.join(str(error).split())}") from None
            for name in sections.keys() & parser.sections():
                sections[name].update((_key(key), value) for key, value in parser.items(name))
                files.update((_key(key), file) for key in parser[name])
    variables = {_key(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    values = {key: value for layer in (*sections.values(), variables) for key, value in layer.items() if value}

    def words(key: str) -> tuple[str, ...]:
        return tuple(values.get(key, "").split())

    def flag(key: str) -> bool:
        return values.get(key, "").lower() in _TRUE

    def number(key: str, default: float) -> float:
        try:
            if 0 <= (value := float(values.get(key, default))) < 1e6:
                return value
        except ValueError:
            pass
        raise bad_input(f"pip's setting {key} is {values[key]!r}, which is not a usable number.")

    mains = [*uv_variable("UV_DEFAULT_INDEX"), *uv_variable("UV_INDEX_URL"), *filter(None, [values.get("index-url")])]
    first = [*uv_variable("UV_INDEX"), *uv_variable("UV_EXTRA_INDEX_URL")]
    links = (*words("find-links"), *uv_variable("UV_FIND_LINKS"))
    return PipSettings(
        index_url=next(iter(mains), None),
        configured_index=next(iter(mains), None),
        rules=IndexRules(first=tuple(map(Place, first))),
        logins=(*reversed(mains), *first, *words("extra-index-url"), *links),
        origins={
            without_secrets(url): f"PIP_{key.upper().replace('-', '_')}"
            if variables.get(key)
            else f"{key} in {files[key]}"
            for key in ("index-url", "extra-index-url", "find-links")
            for url in words(key)
        },
        require_hashes=flag("require-hashes"),
        require_virtualenv=flag("require-virtualenv") or flag("require-venv"),
        keyring=values.get("keyring-provider") in ("subprocess", "import"),
        extra_index_urls=words("extra-index-url"),
        no_index=flag("no-index"),
        find_links=links,
        constraints=words("constraint"),
        trusted_hosts=words("trusted-host"),
        only_binary=tuple(values.get("only-binary", "").replace(",", " ").split()),
        cert=values.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
        client_cert=values.get("client-cert"),
        proxy=values.get("proxy"),
        timeout=number("timeout", PipSettings.timeout) or PipSettings.timeout,
        retries=int(number("retries", PipSettings.retries)),
        pre=flag("pre"),
        prefer_binary=flag("prefer-binary"),
        build_isolation="no-build-isolation" not in values or flag("no-build-isolation"),  # pip reads it inverted
        break_system_packages=flag("break-system-packages"),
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
