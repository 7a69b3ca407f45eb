"""Compile staged modules. The argument is a JSON file of rows: a module's path, and the path that it will have.

Each one's bytecode goes into the ``__pycache__`` beside it. Prints this Python's tag, and the modules that compiled.
"""

import json
import os
import py_compile
import sys
import warnings

TAG = sys.implementation.cache_tag


def compiles(source: str, destination: str) -> bool:
    """Write a module's bytecode, and return whether it has any. Wheels hold templates and code for Python 2 too."""
    folder, name = os.path.split(source)
    bytecode = os.path.join(folder, "__pycache__", f"{os.path.splitext(name)[0]}.{TAG}.pyc")
    try:
        py_compile.compile(source, bytecode, destination, doraise=True, optimize=0)
    except (py_compile.PyCompileError, UnicodeError):
        return False
    return True


def main() -> None:
    warnings.simplefilter("ignore")
    with open(sys.argv[1], encoding="ascii") as job:
        rows = json.load(job)
    compiled = [source for source, destination in rows if compiles(source, destination)]
    json.dump({"tag": TAG, "compiled": compiled}, sys.stdout)


if __name__ == "__main__":
    main()
