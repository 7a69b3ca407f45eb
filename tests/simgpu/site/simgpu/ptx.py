"""Parses PTX, and runs a kernel's threads in turn, from one barrier to the next."""

import ctypes
import itertools
import re

from simgpu.instructions import Frame, Instruction, Thread, Unsupported
from simgpu.numbers import bits, literal

DYNAMIC_SHARED = 1 << 20  # the offset of a launch's own shared memory
VARIABLE = re.compile(
    r"\.(global|const|shared|local|param)\s+(?:\.align \d+\s+)?\.(\w+)\s+(?:\.\w+\s+(?:\d+\s+)?)*"
    r"([\w$]+)(?:\[(\d*)\])?(?:\s*=\s*\{?([^}]*))?"
)


class Module:
    def __init__(self, text):
        self.text, self.functions, self.symbols, self.kept, self.shared = re.sub(r"//.*", "", text), {}, {}, [], 0
        for line in re.findall(r"^(?:\.(?:visible|weak|extern) )?\.(?:global|const|shared) [^;]*", self.text, re.M):
            self.declare(line, self.symbols, self.kept)

    def declare(self, line, symbols, kept):
        """Give a variable its address: in a buffer that ``kept`` holds, or as an offset into shared memory."""
        space, kind, name, length, initial = VARIABLE.search(line).groups()
        width = bits(kind) // 8
        size = width * int(length or 1)
        if space != "shared":
            values = initial.split(",") if initial and "(" not in initial else ()
            data = b"".join(literal(value.strip()).to_bytes(8, "little")[:width] for value in values)
            kept.append(ctypes.create_string_buffer(data, size + 16))
            symbols[name] = ctypes.addressof(kept[-1])
        elif name not in self.symbols:
            self.symbols[name] = DYNAMIC_SHARED if length == "" else self.shared
            self.shared += -(-size // 16) * 16

    def function(self, name):
        """Return a function's results, parameters, instructions and labels."""
        if name not in self.functions:
            head = rf"\.(?:entry|func)\s*(\([^)]*\))?\s*{re.escape(name)}\s*(\([^)]*\))?[^{{;]*"
            if not (found := re.search(head + r"\{(.*?)\n\}\n\s*(?=\.|\Z)", self.text, re.S)):
                raise Unsupported(f"the function {name}")
            results, parameters = ([v[2] for v in VARIABLE.findall(part or "")] for part in found.groups()[:2])
            self.functions[name] = results, parameters, *parse(found[3])
        return self.functions[name]

    def launch(self, name, grid, block, shared, arguments):
        passed = {parameter: arguments[n] for n, parameter in enumerate(self.function(name)[1])}
        memory = ctypes.create_string_buffer(DYNAMIC_SHARED + shared + 16)
        for where in positions(grid):
            waiting, warps = {}, {}
            for number, place in enumerate(positions(block)):
                special = {"%laneid": number % 32, "%warpid": number // 32, "WARP_SZ": 32}
                for register, values in ("tid", place), ("ntid", block), ("ctaid", where), ("nctaid", grid):
                    special.update((f"%{register}.{axis}", value) for axis, value in zip("xyz", values, strict=True))
                thread = Thread(self, special, ctypes.addressof(memory), warps.setdefault(number // 32, {}))
                waiting[Frame(thread, name, passed).run()] = "warp"
            while waiting:  # a barrier opens once no thread is waiting for its warp
                for steps in [steps for steps, why in waiting.items() if why == "warp"] or list(waiting):
                    waiting[steps] = next(steps, None)
                waiting = {steps: why for steps, why in waiting.items() if why}


def parse(body):
    code, labels = [], {}
    for statement in re.sub(r"^\s*\.loc .*", "", body, flags=re.M).split(";"):
        statement = statement.lstrip("{} \t\n")
        while label := re.match(r"([\w$]+):(?!:)[{}\s]*", statement):
            labels[label[1]], statement = len(code), statement[label.end() :]
        if VARIABLE.match(statement):
            code.append(Instruction(None, "declare", [], [statement]))
        elif statement and statement[0] != ".":
            guard, opcode, rest = re.match(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", statement, re.S).groups()
            operands = [operand.strip() for operand in re.findall(r"\s*(?:\{[^}]*\}|\([^)]*\)|[^,]+)", rest)]
            op, *how = opcode.split(".")
            code.append(Instruction(guard, op, how, operands))
    return code, labels


def positions(sizes):
    return (place[::-1] for place in itertools.product(*map(range, sizes[::-1])))
