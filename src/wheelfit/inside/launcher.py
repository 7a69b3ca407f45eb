"""Run one compiler command for ninja: take its object from an earlier build, or use a precompiled header.

The arguments are a JSON file of settings, and the command. Whatever goes wrong here, the plain command decides.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Optional, Set

_READ_BY_COMPILERS = ("CPATH", "CPLUS_INCLUDE_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "CC")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, data: bytes) -> None:
    """Write a file whole or not at all, as other compilers are running."""
    part = "{}.{}".format(path, os.getpid())
    with open(part, "wb") as file:
        file.write(data)
    os.replace(part, path)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def dependencies(depfile: str) -> "List[str]":
    """Return the files that a compiler's dependency file lists."""
    text = os.fsdecode(read(depfile)).replace("\\\n", " ").partition(": ")[2].partition("\n")[0]
    return [os.path.abspath(re.sub(r"\\([ #])", r"\1", word)) for word in re.findall(r"(?:\\[ #]|\S)+", text)]


class CompilerCommand:
    """One command that compiles a file, and the entry in which its object is kept."""

    def __init__(self, settings: "Dict[str, Any]", command: "List[str]") -> None:
        self.settings = settings
        self.command = command
        self.output = command[command.index("-o") + 1]
        self.depfile = command[command.index("-MF") + 1]
        self.source = command[command.index("-o") - 1]  # torch writes -c SOURCE -o OUTPUT
        own = {"-c", "-o", "-MF", "-MMD", "-MD", self.source, self.output, self.depfile}
        self.flags = [word for word in command if word not in own]
        compiler = os.stat(shutil.which(command[0]) or command[0])
        facts = [*self.flags, *(os.environ.get(name, "") for name in _READ_BY_COMPILERS), str(compiler.st_mtime)]
        self.kind = digest(os.fsencode(self.portable("\0".join(facts))))
        self.entry = os.path.join(settings["objects"], digest(os.fsencode(self.kind + self.portable(self.source))))

    def portable(self, text: str) -> str:
        """Return a text with numbers in place of the folders that are new in each build."""
        for number, folder in enumerate(self.settings["roots"]):
            text = text.replace(folder, "\1{}\1".format(number))
        return text

    def real(self, path: str) -> str:
        """Return a portable path with this build's folders in it."""
        return re.sub("\1(.)\1", lambda found: self.settings["roots"][int(found[1])], path)

    def state(self, paths: "List[str]") -> "Dict[str, str]":
        """Return the digest of each file, by its portable path."""
        return {path: digest(read(self.real(path))) for path in paths}

    def restore(self) -> bool:
        """Write the object of an earlier build if its inputs are unchanged, and return whether they were."""
        head, _, data = read(self.entry).partition(b"\n")
        kept = json.loads(head.decode())
        if kept["object"] != digest(data) or kept["inputs"] != self.state(kept["inputs"]):
            return False
        write(self.output, data)
        return True

    def keep(self, more: "List[str]") -> None:
        """Keep the object for later builds. ``more`` are inputs that the dependency file does not list."""
        data = read(self.output)
        paths = [*dependencies(self.depfile), *more]
        inputs = self.state([self.portable(path) for path in paths if not path.startswith(self.settings["headers"])])
        write(self.entry, json.dumps({"object": digest(data), "inputs": inputs}).encode() + b"\n" + data)

    def precompiled(self) -> "Optional[str]":
        """Return this file's precompiled header, if it has one that is ready and safe. The first to ask makes it."""
        if self.source not in self.settings["precompile"]:
            return None
        name, macros = self.settings["precompile"][self.source]
        header: str = os.path.join(self.settings["headers"], digest(os.fsencode(self.kind + name)) + ".h")
        if not os.path.exists(header):
            self.precompile(name, header)
        # A macro that the file defines first would have changed the header, if that uses its name.
        if set(macros).isdisjoint(read(header + ".words").decode().split()):
            return header
        return None

    def precompile(self, name: str, header: str) -> None:
        """Precompile a header that includes ``name``. It is ready once the list of its words is written."""
        with open(header, "x") as file:
            file.write("#include <{}>\n".format(name))
        command = [*self.flags, "-MD", "-MF", header + ".d", "-x", "c++-header", header, "-o", header + ".gch"]
        if subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) == 0:
            words: "Set[bytes]" = set()
            for path in dependencies(header + ".d"):
                words.update(re.findall(rb"\w+", read(path)))
            write(header + ".words", b" ".join(words))

    def run_with_header(self) -> "List[str]":
        """Compile with a precompiled header, and return that header's inputs. Return none if that was not done."""
        try:
            header = self.precompiled()
        except OSError:
            return []
        if not header:
            return []
        done = subprocess.run([*self.command, "-include", header], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode != 0:
            return []
        sys.stdout.buffer.write(done.stdout + b"wheelfit: with a precompiled header\n")
        return dependencies(header + ".d")


def main() -> int:
    settings = json.loads(read(sys.argv[1]).decode())
    command = sys.argv[2:]
    try:
        compilation = CompilerCommand(settings, command)
    except (ValueError, OSError):
        return subprocess.call(command)
    with suppress(OSError, ValueError, KeyError):
        if compilation.restore():
            print("wheelfit: unchanged since an earlier build")
            return 0
    header_inputs = compilation.run_with_header()
    if not header_inputs:
        status = subprocess.call(command)
        if status != 0:
            return status
    with suppress(OSError):
        compilation.keep(header_inputs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
