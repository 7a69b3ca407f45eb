"""Run the script of this folder that the first argument names, with this folder first on ``sys.path``.

Python does not put it there itself if it has a ``._pth`` file, as an embedded one has, or if PYTHONSAFEPATH is set.
"""

import os
import sys


def main() -> None:
    folder = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == folder:
        del sys.path[0]
    sys.path.insert(0, folder)
    script = os.path.join(folder, sys.argv[1] + ".py")
    sys.argv[:2] = [script]
    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec")
    exec(code, {"__name__": "__main__", "__file__": script})


if __name__ == "__main__":
    main()
