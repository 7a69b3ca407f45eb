"""What is observed of wheelfit, in the same way by the recording and by the tests."""

import dataclasses
import enum
import inspect
import shlex

ACME = "--indexes acme.toml"
ELSEWHERE = "--platform linux --python-version 3.9"
STORIES = {
    "install": [
        f"install acme-ops==1.0 --dry-run {ACME}",
        f"install acme-det {ACME}",
        f"install acme-ops==1.5.post1 {ACME}",
        f"check {ACME}",
        f"check --fix {ACME}",
        f"check --require-gpu {ACME}",
        f"inspect acme-ops {ACME}",
        f"inspect acme-ops --gpu 7.0 {ACME}",
        "env",
        "undo",
    ],
    "replace": [
        f"install acme-fork --community {ACME}",
        f"install acme-ops plain==1.0 {ACME}",
        "install -U plain",
        "install plain --venv fresh",
    ],
    "lock": [
        f"lock acme-ops {ACME}",
        "lock --check",
        f"lock plain --check {ACME}",
        "sync",
        "export uv",
        "mirror copy",
    ],
    "build": [f"build ./source --dry-run {ACME}", f"build ./source -o out {ACME}", "cache dir", "cache clean"],
    "find": [
        f"find acme-ops acme-mixed acme-files acme-conv acme-vision --torch 2.1.2+cu118 {ELSEWHERE} {ACME}",
        f"find acme-ops --community {ACME}",
        f"find acme-ops --all {ACME}",
        f"install acme-ops==1.1 {ACME}",
    ],
    "describe": [
        f"env --torch 2.1.2 --cuda rocm5.6 --cxx11-abi yes --glibc 2.31 {ELSEWHERE}",
        "env --gpu T4 --driver 535.104",
        "explain known.log",
        "explain unknown.log",
        "completion bash",
        "completion zsh",
        "completion fish",
        "cache size",
    ],
    "fail": [
        "undo",
        "install never-published",
        "install plain --offline",
        "sync",
        "install --no-such-option",
        "nothing",
    ],
}
MAPS = ("binaries[].generations", "alternatives[].packages")  # their keys are data
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", type(None): "null"}


def walk(value, path=""):
    """Each value in some JSON, with a path such as ``target.gpus[].name``."""
    yield path, value
    if isinstance(value, list):
        for item in value:
            yield from walk(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from walk(item, f"{path}.{'*' if path in MAPS else key}".lstrip("."))


def json_type(value):
    return _TYPES.get(type(value), "number")


def tell(site, story):
    for line in STORIES[story]:
        yield line, site.wheelfit(*shlex.split(line), code=None)


def outcome(result):
    """What a run came to, without a word of its messages."""
    report = result.json
    return {
        "exit": result.code,
        "cause": next(iter(result.causes()), None),
        "changed": report["changed"],
        "packages": sorted({f"{p['action'] or 'list'} {p['name']} {p['version']}" for p in report["packages"]}),
        "checks": sorted(f"{c['status']} {c['op']} {c['device']}" for c in report["checks"] if c["package"] != "torch"),
    }


def parameters(function):
    """The kind and default of each. A default that is an object is recorded only as being there."""
    rows = {}
    for each in inspect.signature(function).parameters.values():
        default = each.default.value if isinstance(each.default, enum.Enum) else each.default
        default = list(default) if isinstance(default, tuple) else default
        if default is each.empty:
            default = "<required>"
        elif not isinstance(default, str | int | float | list | None):
            default = "<object>"
        rows[each.name] = [each.kind.name, default]
    return rows


def describe(thing):
    """A name of the public API."""
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    found = {"attributes": [], "methods": {}}
    if issubclass(thing, enum.Enum):
        found["members"] = {name: member.value for name, member in thing.__members__.items()}
    elif dataclasses.is_dataclass(thing):
        found |= {"fields": [field.name for field in dataclasses.fields(thing)], "parameters": parameters(thing)}
    own = {name for base in thing.__mro__ if base.__module__.startswith("wheelfit") for name in vars(base)}
    for name in sorted(own - {*found.get("members", ()), *found.get("fields", ())}):
        if not name.startswith("_"):
            if callable(member := getattr(thing, name)):
                found["methods"][name] = parameters(member)
            else:
                found["attributes"].append(name)
    return found
