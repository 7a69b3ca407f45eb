"""The text of Poetry's files."""

import hashlib
import json

from wheelfit.text import parse_toml


def project(*entries):
    return '[tool.poetry]\nname = "paper"\n[tool.poetry.dependencies]\n' + "".join(f"{entry}\n" for entry in entries)


def source(name, url=None, priority=None):
    keys = {"name": name, "url": url, "priority": priority}
    return "[[tool.poetry.source]]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items() if value)


def lock_text(text, *packages, version="2.1"):
    """Return a poetry.lock that is fresh for a project with only [tool.poetry]."""
    poetry = parse_toml(text)["tool"]["poetry"]
    content = {key: poetry.get(key) for key in ("dependencies", "source", "extras", "dev-dependencies")}
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    rows = "".join(f'[[package]]\nname = "{name}"\nversion = "{number}"\n{rest}\n' for name, number, rest in packages)
    return f'{rows}[metadata]\nlock-version = "{version}"\ncontent-hash = "{digest}"\n'
