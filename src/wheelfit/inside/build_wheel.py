"""Call one hook of a PEP 517 backend in the current folder. The job is JSON in the first argument."""

import importlib
import json
import os
import runpy
import site
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wheelfit.inside import copy_on_write
    from wheelfit.inside.build_flags import apply_build_flags, number_of
else:
    import copy_on_write
    from build_flags import apply_build_flags, number_of


def reply(job: "Any", **answer: "Any") -> None:
    with open(job["answer"], "w") as file:
        json.dump(answer, file)


def forbid_compiling(extension: "Any", job: "Any") -> None:
    """Keep a setup.py from compiling against torch: stop it there, or let it go on if only metadata is wanted."""

    def declare(name: str, *_: "Any", **__: "Any") -> "Any":
        if job["kind"] != "metadata" or job["hook"] == "build_wheel":
            reply(job, extension=name)
            os._exit(0)  # no `except` in a setup.py can catch this
        return importlib.import_module("setuptools").Extension(name, [])

    vars(extension).update(CppExtension=declare, CUDAExtension=declare)


def stand_in_torch() -> None:
    """Fake a torch, so that a setup.py that only imports it, as mmdet's does, can run before one is chosen."""
    from unittest import mock

    def fake(name: str) -> "Any":
        return sys.modules.setdefault(name, mock.MagicMock(spec=None, name=name))

    torch = fake("torch")
    utils = fake("torch.utils")
    extension = fake("torch.utils.cpp_extension")
    version = types.SimpleNamespace(cuda=None, hip=None)
    vars(torch).update(__version__="2.0.0", version=version, utils=utils, cuda=types.SimpleNamespace(is_available=bool))
    vars(utils).update(cpp_extension=extension)
    vars(extension).update(BuildExtension=importlib.import_module("setuptools.command.build_ext").build_ext)


def pretend_a_gpu(torch: "Any", arch: int) -> None:
    """Make a setup.py see a GPU, as many compile CUDA only then. torch itself still gets the real answers."""

    def answer(name: str, value: "Any") -> None:
        real = getattr(torch.cuda, name)

        def either(*arguments: "Any", **named: "Any") -> "Any":
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if caller.split(".")[0] == "torch":
                return real(*arguments, **named)
            return value

        setattr(torch.cuda, name, either)

    major, minor = divmod(arch, 10)
    answer("is_available", True)
    answer("device_count", 1)
    answer("current_device", 0)
    answer("get_device_capability", (major, minor))
    answer("get_device_properties", types.SimpleNamespace(major=major, minor=minor, name="GPU"))


def set_up_the_path(job: "Any") -> None:
    """Put the backend's own folders first, and then the build requirements. sys.path[0] is this script's folder."""
    rest = sys.path[1:]
    if job["isolated"]:  # the ._pth file of an embedded Python imports site whatever the flags say
        rest = [folder for folder in rest if os.path.basename(folder) not in ("site-packages", "dist-packages")]
    sys.path[:] = [os.path.abspath(path) for path in job["backend_path"]]
    sys.path += [folder for folder in dict.fromkeys([job["site"], *rest]) if folder not in sys.path]
    site.addsitedir(job["site"])
    site.setquit()  # Python was started without site, and a setup.py may call exit()
    sys.path += [folder for folder in job["beside"] if folder not in sys.path]


def develop(out: str) -> str:
    """Run ``setup.py develop`` into a folder of its own, and return its name. Entry points get no scripts there."""
    command = importlib.import_module("setuptools.command.develop").develop
    command.install_wrapper_scripts = lambda *_: None
    folder = os.path.join(out, "developed")
    os.makedirs(os.path.join(folder, "scripts"))
    places = ["--install-dir", folder, "--script-dir", os.path.join(folder, "scripts")]
    sys.argv = ["setup.py", "develop", "--no-deps", "--multi-version", *places]
    sys.path.insert(0, os.getcwd())
    if os.path.exists("setup.py"):
        runpy.run_path(os.path.abspath("setup.py"), run_name="__main__")
    else:
        importlib.import_module("setuptools").setup()
    return "developed"


def load_backend(name: str) -> "Any":
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def prepare_torch(job: "Any") -> None:
    """Import torch or its stand-in, and set how it treats the extensions that a setup.py declares."""
    if job["torch"] == "stand-in":
        stand_in_torch()
    extension = importlib.import_module("torch.utils.cpp_extension")
    if job["compile"]:
        apply_build_flags(extension, **job["compile"])
        if job["compile"]["archs"]:
            pretend_a_gpu(sys.modules["torch"], number_of(job["compile"]["archs"][-1]))
    else:
        forbid_compiling(extension, job)
    if job["kind"] == "probe":
        pretend_a_gpu(sys.modules["torch"], 80)
        vars(extension).update(CUDA_HOME=getattr(extension, "CUDA_HOME", None) or "cuda")


def hook_arguments(job: "Any") -> "Any":
    """Return a hook's arguments: the output folder, the config settings and the metadata, as far as it needs them."""
    arguments = []
    if not job["hook"].startswith("get_"):
        arguments.append(job["out"])
    if job["metadata"]:
        arguments += [job["config"], job["metadata"]]
    elif job["config"]:
        arguments.append(job["config"])
    return arguments


def call_hook(job: "Any") -> "Any":
    """Return the hook's result, or None if the backend does not have it."""
    set_up_the_path(job)
    backend = load_backend(job["backend"])
    if job["torch"]:
        prepare_torch(job)
    if job["hook"] == "develop":
        return develop(job["out"])
    if not hasattr(backend, job["hook"]):
        return None
    return getattr(backend, job["hook"])(*hook_arguments(job))


def main() -> None:
    job = json.loads(sys.argv[1])
    copy_on_write.install()
    try:
        reply(job, result=call_hook(job))
    except ModuleNotFoundError as error:
        reply(job, missing=error.name)
        raise


if __name__ == "__main__":
    main()
