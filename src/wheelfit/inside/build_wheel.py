"""Call one hook of a PEP 517 backend in the current folder. The job is JSON in the first argument."""

import importlib
import json
import os
import site
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wheelfit.inside.steering import steer
else:
    from steering import steer


def reply(job: "Any", **answer: "Any") -> None:
    with open(job["answer"], "w") as file:
        json.dump(answer, file)


def disarm(extension: "Any", job: "Any") -> None:
    """Keep a setup.py from compiling against torch: stop it there, or let it go on if only metadata is wanted."""

    def declare(name: str, *_: "Any", **__: "Any") -> "Any":
        if job["hook"] != "prepare_metadata_for_build_wheel":
            reply(job, extension=name)
            os._exit(0)  # no `except` in a setup.py can catch this
        return importlib.import_module("setuptools").Extension(name, [])

    vars(extension).update(CppExtension=declare, CUDAExtension=declare)


def stand_in_torch() -> None:
    """Fake a torch, so that a setup.py that only imports it, as mmdet's does, can run before one is chosen."""
    from unittest import mock

    names = ("torch", "torch.utils", "torch.utils.cpp_extension")
    torch, utils, extension = (sys.modules.setdefault(name, mock.MagicMock(spec=None, name=name)) for name in names)
    version = types.SimpleNamespace(cuda=None, hip=None)
    vars(torch).update(__version__="2.0.0", version=version, utils=utils, cuda=types.SimpleNamespace(is_available=bool))
    vars(utils).update(cpp_extension=extension)
    vars(extension).update(BuildExtension=importlib.import_module("setuptools.command.build_ext").build_ext)


def pretend_a_gpu(torch: "Any", arch: int) -> None:
    """Tell a setup.py that there is a GPU, as many compile CUDA only then. torch itself still hears the truth."""

    def answer(name: str, value: "Any") -> None:
        real = getattr(torch.cuda, name)

        def either(*arguments: "Any", **named: "Any") -> "Any":
            caller = sys._getframe(1).f_globals.get("__name__", "")
            return real(*arguments, **named) if caller.split(".")[0] == "torch" else value

        setattr(torch.cuda, name, either)

    major, minor = divmod(arch, 10)
    answer("is_available", True)
    answer("device_count", 1)
    answer("current_device", 0)
    answer("get_device_capability", (major, minor))
    answer("get_device_properties", types.SimpleNamespace(major=major, minor=minor, name="GPU"))


def call_hook(job: "Any") -> "Any":
    sys.path[:1] = [os.path.abspath(path) for path in job["backend_path"]]
    site.addsitedir(job["site"])
    site.setquit()  # Python was started without site, and a setup.py may call exit()
    sys.path += [folder for folder in job["beside"] if folder not in sys.path]
    module, _, attributes = job["backend"].partition(":")
    backend = importlib.import_module(module)
    for name in filter(None, attributes.split(".")):
        backend = getattr(backend, name)
    if job["torch"]:
        if job["torch"] == "stand-in":
            stand_in_torch()
        extension = importlib.import_module("torch.utils.cpp_extension")
        if job["compile"]:
            steer(extension, **job["compile"])
            for arch in job["compile"]["archs"][-1:]:
                pretend_a_gpu(sys.modules["torch"], arch)
        else:
            disarm(extension, job)
        if job["probe"]:
            pretend_a_gpu(sys.modules["torch"], 80)
            vars(extension).update(CUDA_HOME=getattr(extension, "CUDA_HOME", None) or "cuda")
    if job["hook"].startswith("get_"):
        return getattr(backend, job["hook"])(*job["config"]) if hasattr(backend, job["hook"]) else []
    if not hasattr(backend, job["hook"]):
        sys.exit("its build backend has no " + job["hook"])
    return getattr(backend, job["hook"])(job["out"], *job["config"])


def main() -> None:
    job = json.loads(sys.argv[1])
    try:
        reply(job, result=call_hook(job))
    except ModuleNotFoundError as error:
        reply(job, missing=error.name)
        raise


if __name__ == "__main__":
    main()
