"""Which of the catalog's device checks a package gets, and whether it has to pass them on a GPU."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from packaging.version import Version

from wheelfit.catalog.model import Catalog, DeviceCheck
from wheelfit.catalog.requirements import TORCH
from wheelfit.inside.checklist import DeviceOp
from wheelfit.target.model import Torch


def device_ops(
    name: str,
    version: Version,
    asked: Collection[str],
    torch: Torch | None,
    installed: Collection[str],
    catalog: Catalog,
) -> Iterator[DeviceOp]:
    """Yield a package's device ops. ``asked`` are the packages that the user asked for.

    A mere dependency is tried only on a GPU, and may fail there: nobody knows that it will be used on one. What comes
    with torch is not tried unless it is asked for; and beside torch, as in a freeze, it may fail too.
    """
    comes_with_torch = catalog.torches.is_companion(name)
    if comes_with_torch and name not in asked:
        return
    is_incidental = name not in asked or (comes_with_torch and TORCH in asked)
    for row in catalog.package(name).device_checks:
        check = row.check
        devices = tuple(device for device in _devices(row, torch) if name in asked or device != "cpu")
        if devices and check.applies_to(version, torch) and all(other in installed for other in row.beside):
            optional = is_incidental or row.serves_on_cpu
            yield DeviceOp(
                check.op, check.code, devices, check.expect, check.tolerance, row.uses_torch, optional, row.preload
            )


def _devices(row: DeviceCheck, torch: Torch | None) -> tuple[str, ...]:
    if row.uses_torch and torch is None:
        return ()
    if torch and torch.rocm and not row.uses_torch:  # only torch calls an AMD card "cuda"
        return tuple(device for device in row.check.devices if device == "cpu")
    return row.check.devices
