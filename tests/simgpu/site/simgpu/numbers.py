"""PTX's types and arithmetic. A register holds a bit pattern, which these functions decode and encode."""

import math
import operator
import struct

FLOATS = {"f16": ("e", "H"), "f32": ("f", "I"), "f64": ("d", "Q")}
ROUND = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
COMPARE = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
COMPARE |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}


def mask(width):
    return (1 << width) - 1


def bits(kind):
    return 1 if kind == "pred" else int(kind[1:])


def literal(text):
    return int(text[2:], 16) if text[:2] in ("0f", "0F", "0d", "0D") else int(text.rstrip("U"), 0) & mask(64)


def decode(raw, kind):
    raw &= mask(bits(kind))
    if kind in FLOATS:
        return struct.unpack(FLOATS[kind][0], struct.pack(FLOATS[kind][1], raw))[0]
    return raw - (1 << bits(kind)) if kind[0] == "s" and raw >> bits(kind) - 1 else raw


def encode(value, kind):
    if kind not in FLOATS:
        return int(value) & mask(64) if kind[0] == "s" else int(value) & mask(bits(kind))
    try:
        return struct.unpack(FLOATS[kind][1], struct.pack(FLOATS[kind][0], value))[0]
    except OverflowError:
        return encode(math.copysign(math.inf, value), kind)


def directed(value, mode):
    """Round to f32 in a given direction, as expf does on purpose."""
    nearest = encode(value, "f32")
    got = decode(nearest, "f32")
    outwards = mode == ("rp" if value > 0 else "rm")
    return nearest + (abs(got) < abs(value)) if outwards else nearest - (abs(got) > abs(value))


def divide(a, b):
    if isinstance(a, float):
        return a / b if b else math.nan if a == 0 or a != a else math.copysign(math.inf, a) * math.copysign(1, b)
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else -1


def root(a):
    return math.sqrt(a) if a >= 0 else math.nan


ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": divide,
    "neg": operator.neg,
    "abs": abs,
    "rem": lambda a, b: a - divide(a, b) * b,
    "fma": lambda a, b, c: a * b + c,
    "min": lambda a, b: b if a != a else min(a, b),
    "max": lambda a, b: b if a != a else max(a, b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "rcp": lambda a: divide(1.0, a),
    "sqrt": root,
    "rsqrt": lambda a: divide(1.0, root(a)),
    "ex2": lambda a: math.inf if a > 1023 else 2.0**a,
    "lg2": lambda a: math.log2(a) if a > 0 else -math.inf if a == 0 else math.nan,
    "sin": math.sin,
    "cos": math.cos,
    "tanh": math.tanh,
    "copysign": lambda a, b: math.copysign(b, a),
    "popc": lambda a: bin(a).count("1"),
    "exch": lambda a, b: b,
}
