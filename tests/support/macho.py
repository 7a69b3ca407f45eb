"""Small macOS libraries, laid out by Apple's mach-o/loader.h, nlist.h and fat.h. The lab reads real ones."""

import struct
import subprocess
from functools import cache

MACHINES = {"arm64": (0x0100000C, 0), "x86_64": (0x01000007, 3), "ppc": (18, 0)}
WEAK, ANYWHERE = 0x40, 0xFE00


def _library(kind, name):
    text = name.encode().ljust(len(name) // 8 * 8 + 8, b"\0")
    return struct.pack("<III12x", kind, 24 + len(text), 24) + text


def dylib(imports=(), exports=(), loose=(), optional=(), machine="arm64", weak_libraries=()):
    """``imports`` are names by library, ``loose`` ones may come from any, and ``optional`` ones may be absent."""
    imports = dict(imports)
    symbols = [("local", 0x02, 0), *((name, 0x03, 0) for name in exports)]
    for number, names in enumerate(imports.values(), len(weak_libraries) + 1):
        symbols += [(name, 0x01, number << 8) for name in names]
    symbols += [(name, 0x01, ANYWHERE) for name in loose] + [(name, 0x01, ANYWHERE | WEAK) for name in optional]
    table, strings = b"", b" \0"
    for name, kind, flags in symbols:
        table += struct.pack("<IBxHQ", len(strings), kind, flags, 0)
        strings += f"_{name}\0".encode()
    commands = [_library(0xD, "@rpath/libself.dylib"), *(_library(0x80000018, name) for name in weak_libraries)]
    commands += [_library(0xC, f"@rpath/{name}") for name in imports]
    at, size, defined = 32 + sum(map(len, commands)) + 24 + 80 + 72, len(table + strings), 1 + len(exports)
    commands += [
        struct.pack("<6I", 0x2, 24, at, len(symbols), at + len(table), len(strings)),
        struct.pack("<8I48x", 0xB, 80, 0, 1, 1, len(exports), defined, len(symbols) - defined),
        struct.pack("<II16s4Q16x", 0x19, 72, b"__LINKEDIT", 0, size, at, size),
    ]
    header = struct.pack("<7I4x", 0xFEEDFACF, *MACHINES[machine], 6, len(commands), at - 32, 0x84)
    return header + b"".join(commands) + table + strings


def fat(*slices, wide=False):
    rows, body = b"", b""
    for data in slices:
        body += bytes(-len(body) % 8)
        place = *struct.unpack_from("<II", data, 4), 128 + len(body), len(data), 3
        rows += struct.pack(">IIQQI4x" if wide else ">5I", *place)
        body += data
    return (struct.pack(">II", 0xCAFEBABE + wide, len(slices)) + rows).ljust(128, b"\0") + body


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_llvm_agrees(library, path):
    needed, exports, undefined = as_llvm_reads(path, "arm64")
    assert (list(library.needed), library.exports) == (needed, exports)
    assert {name for name in undefined if undefined[name] != WEAK} <= library.undefined <= set(undefined)
    stems = {name: name.partition(".")[0] for name in library.imports}
    ours = {symbol: stems[name] for name, symbols in library.imports.items() for symbol in symbols}
    assert ours == {symbol: origin for symbol, origin in undefined.items() if origin in stems.values()}


@cache
def as_llvm_reads(path, machine):
    """The libraries, the exports, and the undefined symbols with the library of each, by LLVM's tools.

    llvm-nm calls a symbol weak if it may be absent, and also if it may come from any library. Its library is WEAK here.
    """
    links = run("llvm-objdump", "--macho", "--dylibs-used", f"--arch={machine}", path).splitlines()[1:]
    own = run("llvm-objdump", "--macho", "--dylib-id", f"--arch={machine}", path).splitlines()[1:]
    paths = [line.split(" (compat")[0].strip() for line in links if "weak)" not in line][len(own) :]
    exports, required = set(), {}
    for line in run("llvm-nm", "-m", "-g", f"--arch={machine}", path).splitlines():
        kind, found, rest = line.partition(" external ")
        name, _, origin = rest.rpartition("] ")[2].removeprefix("automatically hidden ").partition(" (from ")
        name = name.partition(" (")[0].removeprefix("_")
        if found and "(undefined)" not in kind:
            exports.add(name)
        elif found:
            required[name] = WEAK if "weak" in kind else origin.rstrip(")").rpartition("/")[2].partition(".")[0]
    return [path.rpartition("/")[2] for path in paths], exports, required
