"""The proof that an exported Dockerfile step runs, and leaves in the image. It is ``sync``'s own."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import TYPE_CHECKING, Dict, Iterator, List, Optional, Sequence

if TYPE_CHECKING:
    from wheelfit.inside import outcomes
    from wheelfit.inside.amd_gpus import amd_gpus
    from wheelfit.inside.checklist import Checklist, DeviceOp, KnownExample, KnownOp, with_modules, worth_proving
    from wheelfit.inside.docker_common import Data, fail, say
    from wheelfit.inside.docker_installation import ImageInstallation
    from wheelfit.inside.installation import TORCH
    from wheelfit.inside.intel_gpus import intel_gpus
    from wheelfit.inside.judge import Judgement, Notice, notice_patterns
    from wheelfit.inside.proof import prove
    from wheelfit.inside.proof_steps import ProofStep
else:
    import outcomes
    from amd_gpus import amd_gpus
    from checklist import Checklist, DeviceOp, KnownExample, KnownOp, with_modules, worth_proving
    from docker_common import Data, fail, say
    from docker_installation import ImageInstallation
    from installation import TORCH
    from intel_gpus import intel_gpus
    from judge import Judgement, Notice, notice_patterns
    from proof import prove
    from proof_steps import ProofStep

TIMEOUT = 900  # for each step; there is no option to allow more
EXIT_STATUSES = {"gpu-unusable": 3}
NO_GPU = "This container sees no GPU. Start it with `docker run --gpus all`, or pass --allow-no-gpu to wheelfit-check."


def check(program: str, job: Data, gpus: Sequence[Data]) -> None:
    """Prove the lock's packages on the CPU and on each kind of GPU. End the program if a step fails."""
    installation = ImageInstallation(program, job["undeclared"], has_gpu=bool(gpus))
    kind = "xpu" if job["torch"] and job["torch"]["backend"] == "XPU" else "cuda"
    names = {f"{kind}:{gpu.get('number', number)}": gpu["name"] for number, gpu in enumerate(gpus)}
    cards: Dict[str, List[str]] = {}
    for device, name in names.items():
        cards.setdefault(name, []).append(device)
    run_one_process = partial(_run_one_process, program, notice_patterns(installation))

    def run(steps: List[ProofStep], known: outcomes.Outcomes) -> outcomes.Outcomes:
        return outcomes.run_remaining(steps, known, run_one_process)

    checklists = [with_modules(each, installation) for each in worth_proving(_checklists(job, installation))]
    judgements = prove(checklists, installation, list(cards.values()), run, require_gpu=True)
    for judgement in judgements:
        _report(judgement, names.get(judgement.step.device, "the CPU"), job)
    _report_success(judgements, list(cards))


def visible_gpus(program: str, job: Data, required: bool) -> List[Data]:
    """Return the GPUs that the lock's torch can use, in its order. End the program if one is ``required`` in vain."""
    backend = job["torch"]["backend"] if job["torch"] else "CPU"
    if backend == "CPU":
        if required:
            fail("cpu-torch", "This image's torch has no GPU code.")
        return []
    if backend.startswith("ROCm"):
        return _usable(amd_gpus(), "AMD", "--device /dev/kfd --device /dev/dri", required)
    if backend == "XPU":
        return _usable(intel_gpus(), "Intel", "--device /dev/dri", required)
    found = _nvidia_gpus(program)
    if required and found["error"]:
        fail("gpu-unusable", f"NVIDIA's driver would not start: {found['error']}.", 3)
    if required and not found["gpus"]:
        fail("no-gpu", NO_GPU, 3)
    return list(found["gpus"])


def _usable(found: Data, maker: str, docker_options: str, required: bool) -> List[Data]:
    if required and found["error"]:
        cure = "Add the group that owns it" if "may not open" in found["error"] else "Install its driver in the image"
        fail("gpu-unusable", f"{maker}'s GPU cannot be used: {found['error']}. {cure}.", 3)
    if required and not found["gpus"]:
        fail("no-gpu", NO_GPU.replace("--gpus all", docker_options), 3)
    if found["error"]:
        return []
    return [dict(gpu, name=gpu["chip"]) for gpu in found["gpus"]]


def _nvidia_gpus(program: str) -> Data:
    command = [sys.executable, "-B", os.path.join(program, "driver.py")]
    printed = subprocess.run(command, stdout=subprocess.PIPE, timeout=60).stdout.decode()
    answer = printed.rpartition("wheelfit:")[2]
    if answer:
        return dict(json.loads(answer))
    return {"gpus": [], "error": "it crashed"}


def _checklists(job: Data, installation: ImageInstallation) -> Iterator[Checklist]:
    """Yield each locked package's checklist: what the export knew of it, and the libraries that it has here."""
    for name in _locked_names(job):
        if name == TORCH:
            yield Checklist(name)
        elif installation.is_installed(name):
            checklist = _exported_checklist(name, job["proof"].get(name, {}))
            if not checklist.ops:
                checklist = checklist._replace(libraries=tuple(installation.bound_libraries(name)))
            yield checklist


def _locked_names(job: Data) -> List[str]:
    names = {*job["packages"], *job["requires"], *job["proof"]}
    names.update(package["stand_in"]["name"] for package in job["packages"].values() if "stand_in" in package)
    return sorted(names)


def _exported_checklist(name: str, fields: Data) -> Checklist:
    return Checklist(name, **fields)._replace(
        ops=[KnownOp(**op) for op in fields.get("ops", ())],
        device_ops=[DeviceOp(**op) for op in fields.get("device_ops", ())],
        examples=[KnownExample(**example) for example in fields.get("examples", ())],
    )


def _run_one_process(
    program: str, notices: Dict[str, str], steps: List[ProofStep], failed: List[str]
) -> outcomes.Outcomes:
    with tempfile.TemporaryDirectory() as folder, open(os.path.join(folder, outcomes.OUTPUT), "ab") as output:
        job_file = outcomes.write_job(folder, steps, failed, {}, notices)
        child = subprocess.Popen(
            [sys.executable, "-B", os.path.join(program, "start.py"), "run_steps", job_file],
            cwd=folder,
            env=outcomes.child_variables(folder, steps[0].library_path),
            stdout=output,
            stderr=output,
        )
        try:
            status = outcomes.wait_for(child, folder, TIMEOUT)
        finally:
            child.kill()
            child.wait()
        return outcomes.read_outcomes(folder, steps, status, TIMEOUT)


def _report(judgement: Judgement, device: str, job: Data) -> None:
    """Print what there is to say of a step, and end the program if it failed."""
    title = f"{judgement.step.package}: {judgement.label}"
    for notice in judgement.new_notices:
        _report_notice(notice, judgement.notice)
    for part, excuse in judgement.waived_names:
        say(excuse.severity or "note", excuse.cause, f"{title}: {part.name} {excuse.words}: {part.summary}")
    if judgement.unreached:
        say("note", "not-checked", f"{title}: {judgement.unreached} were not checked, for lack of time.")
    for dependency, (name, path, line, _) in judgement.misses:
        use = f"{judgement.step.package} uses {name} ({path}:{line})"
        if dependency != "torch":  # only a date tells a name that it has dropped from a later one
            say("warning", "python-dependency", f"{use}, which this {dependency} lacks.")
    if judgement.outcome.only_with:
        say("warning", "system-lib", f"{title} runs on {device} only {judgement.outcome.only_with}.")
    waiver = judgement.waiver
    if waiver and waiver.severity:
        say(waiver.severity, waiver.cause, f"{title} {waiver.words}: {judgement.evidence}")
    if judgement.notice:
        fail(judgement.cause, _notice_message(judgement.notice))
    if judgement.failed:
        _report_failure(judgement.cause, f"{title} failed on {device}: {judgement.evidence}", job)


def _report_notice(notice: Notice, fatal: Optional[Notice]) -> None:
    if notice != fatal:
        say("warning", notice.cause, _notice_message(notice))


def _notice_message(notice: Notice) -> str:
    return f"{notice.package} imports, but {notice.meaning}: {notice.line}"


def _report_failure(cause: str, message: str, job: Data) -> None:
    if cause == "numpy-abi" and "numpy" not in _locked_names(job):
        say("warning", cause, message)  # as in sync: the lock has no say in the image's own numpy
    else:
        fail(cause, message, EXIT_STATUSES.get(cause, 1))


def _report_success(judgements: Sequence[Judgement], gpus: List[str]) -> None:
    passed = (judgement.step for judgement in judgements if judgement.passed)
    ops = {(step.package, step.label) for step in passed if step.expect}
    devices = " and ".join(sorted([*gpus, "the CPU"]))
    caveat = "" if gpus else "; no GPU was checked"
    sys.stderr.write(f"wheelfit: {len(ops)} ops passed on {devices}{caveat}.\n")
