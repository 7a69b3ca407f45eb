"""A small Windows DLL, laid out by the PE specification. The lab tier reads real ones."""

import struct

_BASE, _ON_DISK = 0x1000, 0x200


def dll(imports, exports=(), gpu_code=b"", section=b".nv_fatb"):
    data = bytearray()

    def put(chunk):
        data.extend(chunk)
        return _BASE + len(data) - len(chunk)

    descriptors = b""
    for library, names in imports.items():
        hints = [put(b"\0\0" + name.encode() + b"\0") for name in names]
        table = put(struct.pack(f"<{len(hints) + 2}Q", *hints, 1 << 63 | 7, 0))  # and one import by ordinal
        descriptors += struct.pack("<I8xII", table, put(library.encode() + b"\0"), table)
    imports_at = put(descriptors + bytes(20))
    names_at = put(b"".join([struct.pack("<I", put(name.encode() + b"\0")) for name in exports]))
    exports_at = put(struct.pack("<24xI4xI4x", len(exports), names_at))
    sections = [(b".rdata", len(data), _BASE, len(data), _ON_DISK)]
    if gpu_code:
        sections.append((section, len(gpu_code), 0x100000, len(gpu_code), _ON_DISK + len(data)))
    header = struct.pack("<2s58xI4sHH12xH2x", b"MZ", 64, b"PE", 0x8664, len(sections), 240)
    header += struct.pack("<H110xI4xI116x", 0x20B, exports_at, imports_at)
    header += b"".join(struct.pack("<8sIIII16x", *section) for section in sections)
    return header.ljust(_ON_DISK, b"\0") + bytes(data) + gpu_code
