"""What each PTX instruction does. Addresses are the host's. An unknown instruction stops the launch."""

import ctypes
import math
import re
from dataclasses import dataclass

from simgpu.numbers import ARITHMETIC, COMPARE, FLOATS, ROUND, bits, decode, directed, encode, literal, mask

UNKNOWN_TYPE = re.compile(r"bf16.*|f16x2|tf32|e\dm\d.*|[us]16x2|b128")


class Unsupported(Exception):
    pass


class Instruction:
    def __init__(self, guard, op, how, operands):
        self.guard, self.op, self.how, self.operands = guard, op, how, operands
        self.kinds = [word for word in how if re.fullmatch(r"[usbf]\d+|pred", word)]
        self.kind = self.kinds[-1] if self.kinds else ""
        self.out, *self.ins = operands or [""]
        self.is_known = not any(map(UNKNOWN_TYPE.fullmatch, how)) and "cc" not in how
        self.is_known |= op == "mma" or (op == "cvt" and ("f16x2" in how or "tf32" in how))

    def unsupported(self):
        return Unsupported(".".join([self.op, *self.how]))


@dataclass
class Thread:
    module: object
    special: dict
    shared: int
    warp: dict
    """What each lane of its warp has offered to the others."""


def parts(operand):
    return [part.strip() for part in operand.strip("{}()").split(",") if part.strip()]


def load(place, kind):
    return int.from_bytes(ctypes.string_at(place, bits(kind) // 8), "little")


def store(place, kind, value):
    ctypes.memmove(place, (value & mask(64)).to_bytes(8, "little"), bits(kind) // 8)


class Frame:
    """One call of a function. ``do_OP`` carries out the instruction OP; those that wait are generators."""

    def __init__(self, thread, name, passed):
        self.thread, self.module = thread, thread.module
        _, _, self.code, self.labels = self.module.function(name)
        self.names, self.kept, self.at = {**thread.special, **passed}, [], 0

    def run(self):
        """Yield ``warp`` or ``block`` wherever the thread must wait for the others."""
        while self.at < len(self.code):
            step = self.code[self.at]
            self.at += 1
            if not step.guard or self.raw(step.guard) & 1:
                if not step.is_known:
                    raise step.unsupported()
                yield from getattr(self, f"do_{step.op}", self.arithmetic)(step) or ()

    def raw(self, operand):
        if operand in self.names:
            return self.names[operand]
        if operand[0] == "!":
            return 1 - (self.raw(operand[1:]) & 1)
        if operand[0] in "-0123456789":
            return literal(operand)
        base, plus, offset = operand.partition("+")
        if plus:
            return self.raw(base) + int(offset)
        if operand.startswith("%lanemask_"):
            return sum(COMPARE[operand[-2:]](lane, self.names["%laneid"]) << lane for lane in range(32))
        if re.match(r"%(lanemask|clock|globaltimer|n?smid|n?cluster|dynamic_smem)", operand):
            raise Unsupported(operand)
        return self.module.symbols.get(operand, 0)  # a register that was never written may hold anything

    def values(self, step, operands=None):
        return [decode(self.raw(operand), step.kind) for operand in operands or step.ins]

    def address(self, step, operand):
        found = self.raw(operand.strip("[] "))
        return (found & mask(32)) + self.thread.shared if "shared" in step.how else found & mask(64)

    def exchange(self, value):
        """Offer a value to the warp, and return what every lane has offered."""
        self.thread.warp[self.names["%laneid"]] = value
        yield "warp"
        offered = dict(self.thread.warp)
        yield "warp"
        return offered

    # Control

    def do_declare(self, step):
        self.module.declare(step.out, self.names, self.kept)

    def do_bra(self, step):
        self.at = self.labels[step.out]

    def do_ret(self, step):
        self.at = len(self.code)

    def do_bar(self, step):
        if "red" in step.how or "arrive" in step.how:
            raise step.unsupported()
        yield "warp" if "warp" in step.how else "block"

    def do_fence(self, step):
        """Threads run one at a time, so all writes are in order."""

    do_exit, do_barrier, do_membar = do_ret, do_bar, do_fence

    def do_call(self, step):
        returned, (callee, *given) = (parts(step.out), step.ins) if step.out[0] == "(" else ([], step.operands)
        results, parameters, _, _ = self.module.function(callee)
        passed = zip(results + parameters, map(self.raw, returned + parts("".join(given))), strict=True)
        yield from Frame(self.thread, callee, dict(passed)).run()

    # Memory

    def do_ld(self, step):
        place, kind = self.address(step, step.ins[0]), step.kind
        for n, register in enumerate(parts(step.out)):
            value = load(place + n * bits(kind) // 8, kind)
            self.names[register] = encode(decode(value, kind), kind) if kind[0] == "s" else value

    do_ldu = do_ld

    def do_st(self, step):
        for n, register in enumerate(parts(step.ins[0])):
            store(self.address(step, step.out) + n * bits(step.kind) // 8, step.kind, self.raw(register))

    def do_atom(self, step):
        target, *given = step.ins if step.op == "atom" else step.operands
        place, kind = self.address(step, target), step.kind
        old, value = load(place, kind), self.values(step, given)[0]
        if "cas" in step.how:
            new = self.raw(given[1]) if decode(old, kind) == value else old
        else:
            new = encode(
                next(ARITHMETIC[word] for word in step.how if word in ARITHMETIC)(decode(old, kind), value), kind
            )
        store(place, kind, new)
        self.names[step.out] = old

    do_red = do_atom

    def do_cvta(self, step):
        shift = self.thread.shared * ("shared" in step.how)
        self.names[step.out] = self.raw(step.ins[0]) + (-shift if "to" in step.how else shift)

    # Registers

    def do_mov(self, step):
        sources, targets = parts(step.ins[0]), parts(step.out)
        each, width = bits(step.kind) // len(sources), bits(step.kind) // len(targets)
        whole = sum((self.raw(source) & mask(each)) << n * each for n, source in enumerate(sources))
        self.names.update((target, whole >> n * width & mask(width)) for n, target in enumerate(targets))

    def do_selp(self, step):
        self.names[step.out] = self.raw(step.ins[0] if self.raw(step.ins[2]) & 1 else step.ins[1])

    def do_setp(self, step):
        (a, b), test = self.values(step, step.ins[:2]), step.how[0]
        unordered = a != a or b != b
        if test in ("nan", "num"):
            holds = unordered == (test == "nan")
        else:
            holds = test[2:] == "u" if unordered else COMPARE[test[:2]](a, b)
        for register, value in zip(step.out.split("|"), (int(holds), int(not holds)), strict=False):
            self.names[register] = ARITHMETIC[step.how[1]](value, self.raw(step.ins[2]) & 1) if step.ins[2:] else value

    def do_cvt(self, step):
        if "f16x2" in step.how:
            high, low = (encode(value, "f16") for value in self.values(step))
            self.names[step.out] = high << 16 | low
            return
        if "tf32" in step.how:
            self.names[step.out] = self.raw(step.ins[0]) + 0x1000 & 0xFFFFE000
            return
        (value,), (to, kind) = self.values(step), step.kinds
        if kind in FLOATS and math.isfinite(value) and step.how[0] in ROUND:
            value = ROUND[step.how[0]](value)
        if to in FLOATS and "sat" in step.how:
            value = min(max(value, 0.0), 1.0) if value == value else 0.0
        elif to not in FLOATS and (kind in FLOATS or "sat" in step.how):
            low = -(1 << bits(to) - 1) if to[0] == "s" else 0
            value = min(max(value, low), low + mask(bits(to))) if value == value else 0
        self.names[step.out] = encode(value, to)

    def do_shfl(self, step):
        lane, by, limits = self.names["%laneid"], self.raw(step.ins[1]) & 31, self.raw(step.ins[2])
        offered = yield from self.exchange(self.raw(step.ins[0]))
        segment = limits >> 8 & 31
        edge = lane & segment | limits & 31 & ~segment
        sources = {"up": lane - by, "down": lane + by, "bfly": lane ^ by, "idx": lane & segment | by & ~segment}
        source = next(sources[word] for word in step.how if word in sources)
        valid = source >= edge if "up" in step.how else source <= edge
        self.names.update(
            zip(step.out.split("|"), (offered.get(source if valid else lane, 0), int(valid)), strict=False)
        )

    def do_vote(self, step):
        offered = yield from self.exchange(self.raw(step.ins[0]) & 1)
        ballot = sum(value << lane for lane, value in offered.items())
        choices = {"ballot": ballot, "any": int(ballot > 0), "all": int(all(offered.values()))}
        self.names[step.out] = next(choices[word] for word in step.how if word in choices)

    # Tensor cores and asynchronous copies

    def do_cp(self, step):
        if step.how[:2] in (["async", "commit_group"], ["async", "wait_group"], ["async", "wait_all"]):
            return
        if step.how[:2] not in (["async", "ca"], ["async", "cg"]):
            raise step.unsupported()
        size, taken = self.raw(step.ins[1]), self.raw(step.ins[-1]) & mask(32)
        data = ctypes.string_at(self.raw(step.ins[0].strip("[] ")) & mask(64), taken) if taken else b""
        ctypes.memmove(self.address(step, step.out), data.ljust(size, b"\0"), size)

    def do_ldmatrix(self, step):
        rows = yield from self.exchange(self.address(step, step.ins[0]))
        group, place = divmod(self.names["%laneid"], 4)
        for n, register in enumerate(parts(step.out)):
            if "trans" in step.how:
                low, high = (load(rows[8 * n + 2 * place + i] + 2 * group, "b16") for i in (0, 1))
                self.names[register] = high << 16 | low
            else:
                self.names[register] = load(rows[8 * n + group] + 4 * place, "b32")
        yield "warp"

    def do_mma(self, step):
        *_, shape, _, _, to, kind, _, added = step.how
        if shape not in ("m16n8k16", "m16n8k8") or (to, added) != ("f32", "f32") or kind not in ("f16", "tf32"):
            raise step.unsupported()

        def numbers(register):
            raw = self.raw(register)
            return [decode(raw, "f16"), decode(raw >> 16, "f16")] if kind == "f16" else [decode(raw & ~0x1FFF, "f32")]

        offered = yield from self.exchange([list(map(numbers, parts(operand))) for operand in step.ins[:2]])
        group, place = divmod(self.names["%laneid"], 4)
        sums = [decode(self.raw(register), "f32") for register in parts(step.ins[2])]
        for n, register in enumerate(parts(step.out)):
            for lane in range(4):
                a, b = offered[4 * group + lane][0], offered[4 * (2 * place + n % 2) + lane][1]
                sums[n] += sum(x * y for k, ys in enumerate(b) for x, y in zip(a[2 * k + n // 2], ys, strict=True))
            self.names[register] = encode(sums[n], "f32")

    # Arithmetic

    def arithmetic(self, step):
        if step.op not in ARITHMETIC or not step.kind:
            raise step.unsupported()
        value, kind = ARITHMETIC[step.op](*self.values(step)), step.kind
        if step.op == "fma" and kind == "f32" and step.how[0] in ("rm", "rp", "rz") and math.isfinite(value):
            self.names[step.out] = directed(value, step.how[0])
        else:
            self.names[step.out] = encode(
                min(max(value, 0.0), 1.0) if "sat" in step.how and kind in FLOATS else value, kind
            )

    def do_mul(self, step):
        if step.kind in FLOATS:
            return self.arithmetic(step)
        a, b = self.values(step, step.ins[:2])
        to = f"{step.kind[0]}{bits(step.kind) * 2}" if "wide" in step.how else step.kind
        added = decode(self.raw(step.ins[2]), to) if step.ins[2:] else 0
        self.names[step.out] = encode((a * b >> bits(step.kind) * ("hi" in step.how)) + added, to)
        return None

    do_mad = do_mul

    def do_shl(self, step):
        value, by = decode(self.raw(step.ins[0]), step.kind), min(self.raw(step.ins[1]) & mask(32), 64)
        self.names[step.out] = encode(value << by if step.op == "shl" else value >> by, step.kind)

    do_shr = do_shl

    def do_shf(self, step):
        low, high, by = (self.raw(operand) & mask(32) for operand in step.ins)
        both, by = high << 32 | low, by & 31 if "wrap" in step.how else min(by, 32)
        self.names[step.out] = (both << by >> 32 if "l" in step.how else both >> by) & mask(32)

    def do_bfe(self, step):
        value, start, length = map(self.raw, step.ins)
        field = decode(value >> (start & 255), f"{step.kind[0]}{length & 255}") if length & 255 else 0
        self.names[step.out] = encode(field, step.kind)

    def do_bmsk(self, step):
        start, length = (min(n, 32) if "clamp" in step.how else n & 31 for n in map(self.raw, step.ins))
        self.names[step.out] = mask(length) << start & mask(32)

    def do_bfi(self, step):
        field, value, start, length = map(self.raw, step.ins)
        covered = mask(length & 255) << (start & 255)
        self.names[step.out] = encode(value & ~covered | field << (start & 255) & covered, step.kind)

    def do_clz(self, step):
        self.names[step.out] = bits(step.kind) - self.values(step)[0].bit_length()

    def do_prmt(self, step):
        if step.how != ["b32"]:
            raise step.unsupported()
        a, b, choice = (value & mask(32) for value in map(self.raw, step.ins))
        picks = [choice >> 4 * n & 15 for n in range(4)]
        picked = [(a | b << 32) >> 8 * (pick & 7) & 255 for pick in picks]
        signed = (255 * (byte >> 7) if pick & 8 else byte for pick, byte in zip(picks, picked, strict=True))
        self.names[step.out] = int.from_bytes(bytes(signed), "little")
