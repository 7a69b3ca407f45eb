#!/bin/sh
# The CI job. Run it from this folder, on any CI system, with wheelfit on PATH and the locks committed.
set -eu

wheelfit lock --check
wheelfit export dockerfile server >/dev/null
git diff --exit-code docker

wheelfit sync laptop --locked --venv .venv
.venv/bin/python main.py
