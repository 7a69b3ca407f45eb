"""Programs, headers and libraries from the real conda-forge, in a venv."""

import sys

import pytest

from tests.lab import lab as store

pytestmark = pytest.mark.lab

FILES = {
    "environment.yml": "dependencies:\n  - google-sparsehash\n  - gflags\n  - libsndfile\n  - pip:\n    - ./ops\n",
    "ops/setup.py": """\
from setuptools import Extension, setup

setup(name="sound", version="1", ext_modules=[Extension("sound", ["sound.cpp"], libraries=["gflags"])])
""",
    "ops/sound.cpp": """\
#include <Python.h>
#include <gflags/gflags.h>
#include <google/dense_hash_map>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sound"};
PyMODINIT_FUNC PyInit_sound() {
  google::dense_hash_map<int, int> map;
  gflags::SetVersionString("linked");
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddStringConstant(module, "text", gflags::VersionString());
  return module;
}
""",
}
USE = """\
import ctypes.util, sound
assert ctypes.CDLL(ctypes.util.find_library("gflags")) and ctypes.CDLL("libsndfile.so.1").sf_version_string
print(sound.text)
"""


def test_a_venv_gets_programs_headers_and_libraries_all_or_nothing(lab):
    root = lab.folder / "paper"
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    lab.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = lab.folder / "venv/bin/python"
    lab.variables |= {"XDG_DATA_HOME": str(lab.folder / "data"), "MAMBA_ROOT_PREFIX": str(store.HOME / "mamba")}
    lab.guard.allow("data/wheelfit/conda-forge")
    before = lab.snapshot(python)
    lab.wheelfit(python, "setup", root, "--test", "python -c 'raise SystemExit(1)'", code=1)
    assert lab.snapshot(python) == before
    result = lab.wheelfit(python, "setup", root)
    assert result.plan.keys() == {"sound", "conda-forge-sparsehash", "conda-forge-gflags", "conda-forge-libsndfile"}
    assert lab.run(python, "-B", "-c", USE).out == "linked\n"
    assert "libsndfile-1" in lab.run(python.with_name("sndfile-info"), "--help", code=1).out
    lab.wheelfit(python, "undo")
    assert lab.snapshot(python) == before
