"""Changing how torch's ``BuildExtension`` compiles: the GPU archs, the flags, and a launcher before each compiler."""

import json
import os
import re
import shlex
import sys
from collections import Counter
from fnmatch import fnmatchcase

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

# torch's headers that are worth precompiling, largest first.
UMBRELLAS = ("torch/extension.h", "torch/torch.h", "torch/all.h", "torch/script.h", "torch/types.h", "ATen/ATen.h")
LEAST_FILES = 3  # precompiling a header costs about as much as two files save
_ARCH_OPTION = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture|-code|--gpu-code)([= ].*)?")
_CODE = re.compile(r"(?:sm|compute|lto)_(\d+)([af]?)")
_THOR = 101  # it is not of the family of 100, and was renamed 110
_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(?:include[ \t]*[<"]([^>"]+)|(?:define|undef)[ \t]+(\w+))', re.MULTILINE)


def with_archs(flags: "List[str]", archs: "List[str]") -> "List[str]":
    """Return nvcc's flags with these archs, such as ``86`` and ``90a``, in place of a setup.py's own.

    Its code for one chip or one family, such as sm_90a or sm_100f, stays if that serves one of the archs.
    The archs go in as flags, because torch ignores TORCH_CUDA_ARCH_LIST once a setup.py names any itself.
    """
    kept, options = split_arch_options(flags)
    lacking = list(archs)
    for option in options:
        codes = special_codes(" ".join(option))
        served = [arch for arch in archs if any(serves(code, arch) for code in codes)]
        if served:
            kept += option
            lacking = [arch for arch in lacking if arch not in codes and not (arch.isdigit() and arch in served)]
    kept += ["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in lacking]
    plain = [arch for arch in lacking if arch.isdigit()]
    if plain:
        kept.append("-gencode=arch=compute_{0},code=compute_{0}".format(plain[-1]))
    return kept


def split_arch_options(flags: "List[str]") -> "Tuple[List[str], List[List[str]]]":
    """Return the flags that name no arch, and the words of each option that does. -arch and -code are one option."""
    others = []
    gencodes = []
    arch_and_code: "List[str]" = []
    remaining = iter(flags)
    for flag in remaining:
        found = _ARCH_OPTION.fullmatch(flag)
        if not found:
            others.append(flag)
            continue
        words = [flag] if found[2] else [flag, next(remaining, "")]
        if "gen" in found[1]:
            gencodes.append(words)
        elif "arch" in found[1]:
            arch_and_code[:0] = words
        else:
            arch_and_code += words
    return others, [*gencodes, arch_and_code]


def special_codes(option: str) -> "List[str]":
    """Return what an option compiles for one chip or one family. ``arch=compute_100f,code=sm_100`` gives ``100f``."""
    named = _CODE.findall(option)
    inherited = named[0][1] if named else ""
    return [number + (suffix or inherited) for number, suffix in named[1:] or named if suffix or inherited]


def serves(code: str, arch: str) -> bool:
    """Return whether code with the suffix ``a`` or ``f`` runs on the GPUs of an arch."""
    made, wanted = number_of(code), number_of(arch)
    if code.endswith("a") or _THOR in (made, wanted):
        return made == wanted
    return made // 10 == wanted // 10 and made <= wanted


def number_of(arch: str) -> int:
    return int(arch.rstrip("af"))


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


def largest_torch_header(source: str, folders: "List[str]") -> "Optional[Tuple[str, List[str]]]":
    """Return the largest of torch's headers that a C++ file includes, and the macros that it defines before that."""
    if not (source.endswith((".cpp", ".cc", ".cxx")) and os.path.isfile(source)):
        return None
    lines = list(directives(source, folders, set()))
    for header in UMBRELLAS:
        if (header, "") in lines:
            before = lines[: lines.index((header, ""))]
            return header, [macro for _, macro in before if macro]
    return None


def headers_to_precompile(extension: "Any") -> "Dict[str, Tuple[str, List[str]]]":
    """Return each file's largest torch header and its macros, where enough files share that header."""
    folders = [folder for folder in extension.include_dirs if (folder + os.sep).startswith(os.getcwd() + os.sep)]
    found = {}
    for source in map(os.path.abspath, extension.sources):
        plan = largest_torch_header(source, folders)
        if plan:
            found[source] = plan
    users = Counter(header for header, _ in found.values())
    return {source: plan for source, plan in found.items() if users[plan[0]] >= LEAST_FILES}


def use_the_launcher(module: "Any", settings: "Dict[str, Any]", precompile: "Dict[str, Any]") -> None:
    """Edit each build.ninja before it runs. torch has no public way to put a program in front of its compilers."""
    original = module._run_ninja_build

    def run_ninja_build(folder: str, *more: "Any", **named: "Any") -> "Any":
        file = os.path.join(folder, "wheelfit.json")
        ninja = os.path.join(folder, "build.ninja")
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


def cleaned(flags: "List[str]", drop_flags: "List[str]") -> "List[str]":
    """Return the flags without those that match a pattern, and with each ``-I`` folder absolute."""
    kept = []
    for flag in flags:
        if any(fnmatchcase(flag, pattern) for pattern in drop_flags):
            continue
        if re.match("-I.", flag):
            flag = "-I" + os.path.abspath(flag[2:])
        kept.append(flag)
    return kept


def compile_args(given: "Any", archs: "List[str]", drop_flags: "List[str]") -> "Dict[str, List[str]]":
    """Return the flags for each compiler, from an extension's ``extra_compile_args``."""
    if not isinstance(given, dict):
        given = {"cxx": given, "nvcc": given}
    flags = {tool: cleaned(given.get(tool, []), drop_flags) for tool in {"cxx", "nvcc", *given}}
    flags["nvcc"] = with_archs(flags["nvcc"], archs)
    if os.name != "nt":
        flags["cxx"].append("-g0")  # Python's own -g costs a third of the time
    return flags


def apply_build_flags(module: "Any", archs: "List[str]", drop_flags: "List[str]", launcher: "Dict[str, Any]") -> None:
    """Change how ``torch.utils.cpp_extension``, which is ``module``, builds every extension."""
    original = module.BuildExtension.build_extensions
    precompile: "Dict[str, Any]" = {}
    is_launched = os.name != "nt" and hasattr(module, "_run_ninja_build")
    host_compiler = os.environ.get("CC")

    def build_extensions(self: "Any") -> None:
        if archs and host_compiler:
            os.environ["CC"] = host_compiler  # torch hands it to nvcc, and a setup.py may have put another there
        for each in self.extensions:
            each.extra_compile_args = compile_args(each.extra_compile_args or [], archs, drop_flags)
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
