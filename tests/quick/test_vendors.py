"""Vendors' pages that are down, limit their callers or contradict themselves."""

import hashlib
import json
from pathlib import Path

import httpx
import pytest

from tests.quick.memory import MIRROR, Indexes
from tests.support.market import have_torch
from wheelfit.network import credentials

RELEASES = "/api.github.com/repos/woct0rdho/SageAttention/releases"
FILES = "github.com/woct0rdho/SageAttention/releases/download/v2.2.0"
LABELS = ["cu124torch2.5.1.post3", "cu126torch2.6.0.post3", "cu128torch2.7.1.post3", "cu128torch2.8.0"]
CU118 = "https://download.pytorch.org/whl/cu118"
TOKEN = "ghp_0123456789abcdefghij"


@pytest.fixture
def answers(monkeypatch):
    """By the start of a path, a function that answers in place of the indexes, unless it returns None."""
    table, usual = {}, Indexes.answer

    def answer(indexes, request):
        found = (reply(request) for start, reply in table.items() if request.url.path.startswith(start))
        return next(filter(None, found), None) or usual(indexes, request)

    monkeypatch.setattr(Indexes, "answer", answer)
    return table


@pytest.fixture
def machine(answers, machine_with, monkeypatch):
    machine = machine_with()
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "GITHUB_API_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("WHEELFIT_CACHE_DIR", str(machine.folder / "cache"))
    machine.indexes.publish("sageattention", "1.0.6")
    for label in LABELS:
        machine.indexes.vend(FILES, "sageattention", f"2.2.0+{label}", tag="cp39-abi3-win_amd64")
    assets = [{"browser_download_url": f"https:/{path}"} for path in machine.indexes.files if FILES in path]
    machine.indexes.pages[RELEASES] = json.dumps([{"assets": assets}])
    return machine


def refusing(status):
    return lambda _: httpx.Response(status)


def sage(machine, torch="2.8.0+cu128", platform="windows", ask="sageattention"):
    target = "--torch", torch, "--platform", platform, "--python-version", "3.12"
    return machine.wheelfit("install", "--dry-run", ask, "--no-deps", "--community", *target)


@pytest.mark.parametrize(
    ("torch", "version"),
    [
        ("2.6.0+cu124", "2.2.0+cu126torch2.6.0.post3"),
        ("2.7.0+cu128", "2.2.0+cu128torch2.7.1.post3"),
        ("2.8.0+cu126", "2.2.0+cu128torch2.8.0"),
        ("2.8.0+cu129", "2.2.0+cu128torch2.8.0"),
        ("2.7.1+cu118", "1.0.6"),
        ("2.4.1+cu124", "1.0.6"),
    ],
)
def test_woct0rdhos_wheels_serve_any_patch_release_and_any_cuda_of_their_major(machine, torch, version):
    assert sage(machine, torch).plan == {"sageattention": version}


@pytest.mark.parametrize(("ask", "is_told"), [("sageattention", True), ("sageattention<2", False)])
def test_pypis_old_release_comes_with_word_of_the_later_ones(machine, ask, is_told):
    target = "--torch", "2.8.0+cu128", "--platform", "windows"
    result = machine.wheelfit("install", "--dry-run", ask, "--no-deps", *target)
    assert result.plan == {"sageattention": "1.0.6"} and RELEASES not in machine.indexes.seen
    assert ("--community" in result.said) is is_told


def test_a_source_for_windows_is_not_asked_for_linux(machine):
    assert sage(machine, platform="linux").plan == {"sageattention": "1.0.6"} and RELEASES not in machine.indexes.seen


@pytest.mark.parametrize("status", [403, 429])
def test_a_rate_limit_stops_only_an_install_that_nothing_else_can_serve(machine, answers, status):
    answers[RELEASES] = refusing(status)
    assert sage(machine).causes() == ["index-unreachable"]  # and not PyPI's old release, as if there were no other
    assert sage(machine, ask="sageattention==2.2.0").causes() == ["index-unreachable"]
    assert sage(machine, ask="sageattention==1.0.6").plan == {"sageattention": "1.0.6"}
    machine.indexes.vend("wheels.astral.sh/simple/cu128/sageattention", "sageattention", "2.2.0+cu.12.8.torch.2.8")
    result = sage(machine)
    assert result.plan == {"sageattention": "2.2.0+cu.12.8.torch.2.8"}
    assert result.causes("warning") == ["index-unreachable"]


@pytest.mark.parametrize("status", [403, 429])
def test_the_cached_list_serves_under_a_rate_limit(machine, answers, status):
    plan = sage(machine).plan
    answers[RELEASES] = refusing(status)
    for _ in range(2):
        result = sage(machine)
        assert result.plan == plan and result.causes("warning") == ["index-unreachable"]


def test_a_token_goes_to_githubs_list_alone_and_is_neither_shown_nor_stored(machine, answers, monkeypatch):
    sent = {}
    answers["/"] = lambda request: sent.update({request.url.path: request.headers.get("Authorization")})
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    assert sage(machine).plan and RELEASES in sent and not any(sent.values())  # a mirror is not GitHub

    monkeypatch.setattr(credentials, "GITHUB_API", f"{MIRROR}/api.github.com")
    machine.indexes.pages["/moved"] = machine.indexes.pages[RELEASES]
    answers[RELEASES] = lambda _: httpx.Response(302, headers={"Location": "/moved"})
    result = machine.wheelfit("lock", "sageattention", "--community", "--torch=2.8.0+cu128", "--platform=windows", "-v")
    assert not result.causes() and "/moved" in sent
    assert {path: value for path, value in sent.items() if value} == {RELEASES: f"Bearer {TOKEN}"}
    stored = [path.read_bytes() for path in machine.folder.rglob("*") if path.is_file()]
    assert TOKEN not in result.out + result.err and not any(TOKEN.encode() in data for data in stored)


def test_an_expired_token_does_no_harm(machine, answers, monkeypatch):
    monkeypatch.setattr(credentials, "GITHUB_API", f"{MIRROR}/api.github.com")
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    answers[RELEASES] = lambda request: httpx.Response(401) if "Authorization" in request.headers else None
    assert sage(machine).plan == {"sageattention": "2.2.0+cu128torch2.8.0"}


def test_a_named_index_that_is_down_stops_only_what_it_alone_has(machine, answers):
    have_torch(machine, "2.2.2", "cu118")
    answers["/download.pytorch.org"] = refusing(503)
    result = machine.wheelfit("install", "--dry-run", "sageattention", "--extra-index-url", CU118)
    assert result.plan == {"sageattention": "1.0.6"} and result.causes("warning") == ["index-unreachable"]
    result = machine.wheelfit("install", "--dry-run", "torchrec", "--extra-index-url", CU118)
    assert result.causes() == ["index-unreachable"]


def test_a_lock_takes_a_named_indexs_builds_but_not_its_old_copies(machine):
    have_torch(machine, "2.2.2", "cu118")
    machine.indexes.publish("torchrec", "0.6.0")
    machine.indexes.vend("download.pytorch.org/whl/cu118/torchrec", "torchrec", "0.6.0+cu118")
    machine.indexes.vend("download.pytorch.org/whl/cu118/sageattention", "sageattention", "1.0.0")
    assert not machine.wheelfit("lock", "torchrec", "sageattention", "--extra-index-url", CU118).causes()
    first = Path("pylock.toml").read_text()
    assert not machine.wheelfit("lock", "-U").causes() and Path("pylock.toml").read_text() == first
    assert machine.wheelfit("sync").plan == {"torchrec": "0.6.0+cu118", "sageattention": "1.0.6"}


def test_of_a_file_that_is_listed_twice_the_last_hash_counts(machine):
    have_torch(machine, "2.9.1", "cu130")
    folder = "docs.sglang.io/whl/cu130/sgl-kernel"
    machine.indexes.vend(folder, "sgl-kernel", "0.3.21+cu130", files={"sgl_kernel.py": ""})
    data = next(data for path, data in machine.indexes.files.items() if folder in path)
    link = machine.indexes.pages[f"/{folder}/"]
    digests = [hashlib.sha256(each).hexdigest() for each in (b"what it replaced", data)]
    machine.indexes.pages[f"/{folder}/"] = "".join(link.replace(".whl", f".whl#sha256={each}") for each in digests)
    result = machine.wheelfit("install", "sgl-kernel")
    assert result.plan == {"sgl-kernel": "0.3.21+cu130"} and not result.causes()
