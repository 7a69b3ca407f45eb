"""Runs torch's own CUDA ops on the CPU, in place. They fail as on a card that torch has no code for, or by request."""

import ctypes
import os
import warnings
from contextlib import contextmanager

import torch

NO_KERNEL_NEEDED = (
    *("empty", "as_strided", "view", "_reshape_alias", "resize_", "set_", "_local_scalar_dense", "unfold"),
    *("record_stream", "is_set_to", "is_pinned", "_pin_memory"),
)
# For each library that SIMGPU_BROKEN can name: the ops that use it, and what they raise then.
BROKEN = {
    "cublas": (("mm", "bmm", "addmm"), "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
    "cudnn": (("_slow_conv2d_forward",), "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
}
LIBRARY = torch.library.Library("aten", "IMPL")


def attach():
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    with quietly():
        for full in {"aten::copy_", *set(registered("CPU")).intersection(registered("CUDA"))}:
            name, _, overload = full.removeprefix("aten::").partition(".")
            op = getattr(getattr(torch.ops.aten, name, None), overload or "default", None)
            if op is not None and not name.startswith(NO_KERNEL_NEEDED):
                LIBRARY.impl(op, on_the_cpu(op, name), "CUDA")
    torch.backends.cudnn.enabled = False


@contextmanager
def quietly():
    """Hide the warning that each override prints."""
    saved = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        os.dup2(saved, 2)


def on_the_cpu(op, name):
    def run(*positional, **named):
        written = [argument.name for argument in op._schema.arguments if argument.kwarg_only and argument.alias_info]
        call = Call(positional, {key: named.pop(key) for key in written if key in named})
        named = {key: each(call.inwards, value) for key, value in named.items()}
        spare = {key: alias(tensor).clone() for key, tensor in call.out.items()}
        result = op(*each(call.inwards, positional), **named, **spare)
        if name != "copy_" and call.devices and not has_code(call.devices[0]):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        users, error = BROKEN.get(os.environ.get("SIMGPU_BROKEN"), ((), ""))
        if name in users:
            raise RuntimeError(error)
        return each(call.outwards, result)

    return run


class Call:
    """Carries one op's arguments to the CPU, and its results back."""

    def __init__(self, positional, out):
        self.positional, self.out, self.unfilled = positional, out, iter(out.values())
        self.devices = [tensor.device for tensor in out.values()]
        self.originals = {}

    def inwards(self, value):
        if isinstance(value, torch.Tensor) and value.is_cuda:
            self.devices.append(value.device)
            twin = alias(value)
            self.originals[id(twin)] = twin, value
            return twin
        if isinstance(value, torch.device) and value.type == "cuda":
            self.devices.append(value)
            return torch.device("cpu")
        return value

    def outwards(self, value):
        if id(value) in self.originals:
            return self.originals[id(value)][1]
        if not isinstance(value, torch.Tensor) or any(value is given for given in self.positional):
            return value
        result = next(self.unfilled, None)
        if result is None:
            result = torch.empty(value.shape, dtype=value.dtype, device=self.devices[0])
        alias(result.resize_(value.shape)).copy_(value)
        return result


def each(change, value):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(each(change, item) for item in value)
    return change(value)


def alias(tensor):
    """Make a CPU tensor over the same memory."""
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    span = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)) + 1
    memory = (ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())


def has_code(device):
    major, minor = torch.cuda.get_device_capability(device)
    built = (name.rstrip("af").split("_") for name in torch.cuda.get_arch_list())
    return any(
        int(arch) <= 10 * major + minor and (kind == "compute" or int(arch) // 10 == major) for kind, arch in built
    )
