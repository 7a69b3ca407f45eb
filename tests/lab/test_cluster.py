"""The commands of docs/clusters.md on a real Slurm, with two nodes that report different GPUs."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.simgpu import driver_only
from tests.support.native import container
from tests.support.world import ROOT, run

pytestmark = [
    pytest.mark.lab,
    pytest.mark.skipif(not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs Slurm, as root"),
]

GPUS = {"n1": "Tesla T4:75", "n2": ";".join(["NVIDIA H100 80GB HBM3:90"] * 8)}
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge
ProctrackType=proctrack/linuxproc
TaskProlog={folder}/prolog
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/pid
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=gpu Nodes=n[1-2] Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def slurm():
    with tempfile.TemporaryDirectory() as name:
        folder, host = Path(name), socket.gethostname().partition(".")[0]
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(folder=folder, host=host, ports=[free_port() for _ in range(3)])
        )
        cases = "".join(f"{node}) echo 'export SIMGPU={gpus}';;" for node, gpus in GPUS.items())
        library = driver_only()["LD_LIBRARY_PATH"]
        prolog = f"echo export LD_LIBRARY_PATH={library}; echo unset CUDA_VISIBLE_DEVICES"
        (folder / "prolog").write_text(f"#!/bin/sh\n{prolog}\ncase $SLURMD_NODENAME in {cases} esac\n")
        (folder / "prolog").chmod(0o755)
        (folder / "key").write_bytes(os.urandom(64))
        variables = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        munge = [
            f"--{kind}={folder}/{file}"
            for kind, file in (("socket", "munge"), ("key-file", "key"), ("pid-file", "m.pid"), ("seed-file", "seed"))
        ]
        daemons = []
        try:
            for command in (
                ["munged", "-F", "-f", *munge],
                ["slurmctld", "-D"],
                *(["slurmd", "-D", "-N", n] for n in GPUS),
            ):
                daemons.append(subprocess.Popen(command, env=variables))
                time.sleep(1)
            yield variables
        finally:
            for daemon in reversed(daemons):
                daemon.kill()
                daemon.wait()


def test_a_login_node_installs_for_every_node(acme, slurm):
    world = acme.world
    acme.publish("2.0", gpu_code=container("sm_75"))
    acme.publish("1.0", gpu_code=container("sm_75", "sm_90"))
    page = (ROOT / "docs/clusters.md").read_text()
    gather, install, prove = re.findall(r"^(?:srun|wheelfit) .*", page, re.MULTILINE)[:3]

    def as_a_user(line, code=0):
        line = line.replace("mmcv", "acme-ops").replace(" --gpus-per-node=1", "")  # these nodes have none to allot
        line = re.sub(r"(wheelfit (install|check))", r"\1 --indexes acme.toml", line)
        return run(["sh", "-c", line], world.variables | slurm, code, cwd=world.folder, timeout=120)

    as_a_user(gather)
    target = world.wheelfit("env", "--target", "nodes.json").json["target"]
    assert sorted(gpu["capability"] for gpu in target["gpus"]) == ["7.5", "9.0"]
    as_a_user(gather.replace("srun", "srun --label"))
    assert len(json.loads(world.plainly("env", "--target", "nodes.json", "--json").out)["target"]["gpus"]) == 2
    as_a_user(install)
    assert world.installed() == {"acme-ops": "1.0"}
    before = world.snapshot()
    proved = as_a_user(prove, code=3)  # the stand-in driver runs no kernel
    assert all(re.search(rf"gpu-unusable\].*{gpus.partition(':')[0]}", proved.err) for gpus in GPUS.values())
    assert all(f"{node}: " in proved.out for node in GPUS) and world.snapshot() == before
