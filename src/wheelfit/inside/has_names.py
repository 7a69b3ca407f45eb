"""Print whether a release that is not installed has each of some dotted names.

The argument is JSON: the folders to put first on the import path, of which the release's is the first; and the names.
"""

import importlib
import json
import os
import sys
from typing import TYPE_CHECKING, Optional

if TYPE_CHECKING or __package__:
    from wheelfit.inside.used_names import lacks
else:
    from used_names import lacks


def has(name: str, folder: str) -> Optional[bool]:
    """Return None if the release cannot tell, as its module does not import here."""
    holder, _, last = name.rpartition(".")
    try:
        module = importlib.import_module(holder)
    except Exception:
        return None
    if not str(getattr(module, "__file__", "")).startswith(folder + os.sep):
        return None
    return not lacks(module, last)


if __name__ == "__main__":
    folders, names = json.loads(sys.argv[1])
    sys.path[:1] = folders
    os.chdir(folders[0])  # whatever an import writes goes when that folder does
    print("\nwheelfit:" + json.dumps({name: has(name, folders[0]) for name in names}))
