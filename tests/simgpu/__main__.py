"""python -m tests.simgpu "NVIDIA A10:86;Tesla T4:75" COMMAND...   runs the command with those simulated cards."""

import os
import sys

from tests.simgpu import simulated

if len(sys.argv) < 3:
    sys.exit(__doc__)
added = simulated(sys.argv[1], os.environ.get("CUDA_VISIBLE_DEVICES"))
os.execvpe(sys.argv[2], sys.argv[2:], os.environ | {name: value for name, value in added.items() if value is not None})
