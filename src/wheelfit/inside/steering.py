"""Steering torch's ``BuildExtension``: the GPU archs, the flags, and the launcher in front of each compiler."""

import json
import os
import re
import shlex
import sys
from collections import Counter
from fnmatch import fnmatchcase

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Set, Tuple

# torch's headers that are worth precompiling, largest first.
UMBRELLAS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h", "torch/types.h", "ATen/ATen.h")
LEAST_FILES = 3  # precompiling a header costs about as much as two files save
_ARCH_FLAG = re.compile(r"(?:^|\0)(?:-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)[=\0 ]([^\0]*)")
_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(?:include[ \t]*[<"]([^>"]+)|(?:define|undef)[ \t]+(\w+))', re.MULTILINE)


def with_archs(flags: "List[str]", archs: "List[int]") -> "List[str]":
    """Put these archs in place of a setup.py's own. Its code for one very chip, such as sm_90a, stays if wanted.

    They go in as flags, because torch ignores TORCH_CUDA_ARCH_LIST once a setup.py names any itself.
    """
    special: "Set[int]" = set()

    def decide(flag: "Any") -> str:
        wanted = {int(arch) for arch in re.findall(r"sm_(\d+)[af]", flag[1])}.intersection(archs)
        special.update(wanted)
        return flag[0] if wanted else ""

    kept = [flag for flag in _ARCH_FLAG.sub(decide, "\0".join(flags)).split("\0") if flag]
    plain = [arch for arch in archs if arch not in special]
    codes = ["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in plain]
    return kept + codes + ["-gencode=arch=compute_{0},code=compute_{0}".format(arch) for arch in plain[-1:]]


def directives(path: str, folders: "List[str]", seen: "Set[str]") -> "Iterator[Tuple[str, str]]":
    """Yield a file's includes and macros in order, following the headers in these folders. ``#if`` is not judged."""
    seen.add(path)
    with open(path, encoding="latin-1") as file:
        found = _DIRECTIVE.findall(file.read())
    for header, macro in found:
        yield header, macro
        places = (os.path.abspath(os.path.join(folder, header)) for folder in (os.path.dirname(path), *folders))
        own = next(filter(os.path.isfile, places), None)
        if own and own not in seen:
            yield from directives(own, folders, seen)


def headers_to_precompile(extension: "Any") -> "Dict[str, Tuple[str, List[str]]]":
    """Find the largest of torch's headers that each C++ file includes, and the macros that it defines first."""
    folders = [folder for folder in extension.include_dirs if (folder + os.sep).startswith(os.getcwd() + os.sep)]
    found = {}
    for source in map(os.path.abspath, extension.sources):
        if source.endswith((".cpp", ".cc", ".cxx")) and os.path.isfile(source):
            lines = list(directives(source, folders, set()))
            for name in [name for name in UMBRELLAS if (name, "") in lines][:1]:
                found[source] = name, [macro for _, macro in lines[: lines.index((name, ""))] if macro]
    users = Counter(name for name, _ in found.values())
    return {source: plan for source, plan in found.items() if users[plan[0]] >= LEAST_FILES}


def use_the_launcher(module: "Any", settings: "Dict[str, Any]", precompile: "Dict[str, Any]") -> None:
    """Edit each build.ninja before it runs. torch has no public way to put a program in front of its compilers."""
    original = module._run_ninja_build

    def run_ninja_build(folder: str, *more: "Any", **named: "Any") -> "Any":
        file, ninja = os.path.join(folder, "wheelfit.json"), os.path.join(folder, "build.ninja")
        with open(file, "w") as out:
            json.dump(dict(settings, precompile=precompile), out)
        words = [sys.executable, "-I", "-S", "-B", os.path.join(os.path.dirname(__file__), "launcher.py"), file]
        launcher = " ".join(map(shlex.quote, words)).replace("$", "$$").replace("\\", r"\\")
        with open(ninja, "rb") as text:
            edited = re.sub(rb"(?m)^(?:cxx|nvcc) = ", os.fsencode(r"\g<0>" + launcher + " "), text.read())
        with open(ninja, "wb") as binary:
            binary.write(edited)
        return original(folder, *more, **named)

    module._run_ninja_build = run_ninja_build


def steer(module: "Any", archs: "List[int]", drop_flags: "List[str]", launcher: "Dict[str, Any]") -> None:
    """Change how ``torch.utils.cpp_extension``, which is ``module``, builds every extension."""
    original = module.BuildExtension.build_extensions
    precompile: "Dict[str, Any]" = {}
    is_launched = os.name != "nt" and hasattr(module, "_run_ninja_build")

    def cleaned(flags: "List[str]") -> "List[str]":
        kept = (flag for flag in flags if not any(fnmatchcase(flag, pattern) for pattern in drop_flags))
        return ["-I" + os.path.abspath(flag[2:]) if re.match("-I.", flag) else flag for flag in kept]

    def build_extensions(self: "Any") -> None:
        for each in self.extensions:
            given = each.extra_compile_args or []
            flags = given if isinstance(given, dict) else {"cxx": given, "nvcc": given}
            flags = {tool: cleaned(flags.get(tool, [])) for tool in {"cxx", "nvcc", *flags}}
            flags["nvcc"] = with_archs(flags["nvcc"], archs)
            flags["cxx"] += [] if os.name == "nt" else ["-g0"]  # Python's own -g costs a third of the time
            each.extra_compile_args = flags
            each.include_dirs = list(map(os.path.abspath, each.include_dirs))  # ninja runs in another folder
            each.sources = list(dict.fromkeys(each.sources))
            precompile.update(headers_to_precompile(each))
        if is_launched and module.is_ninja_available():
            self.use_ninja = True  # without it, one file is compiled at a time
        print("\nwheelfit: {} files to compile".format(sum(len(each.sources) for each in self.extensions)))
        original(self)

    if is_launched:
        use_the_launcher(module, launcher, precompile)
    module.BuildExtension.build_extensions = build_extensions
