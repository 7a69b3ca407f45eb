"""Sdists that hold no source code: their backend downloads the wheel from a vendor's index, as for TensorRT."""

from __future__ import annotations

from wheelfit.build.backend import SourceProject
from wheelfit.findings import Cause, Fix, failure
from wheelfit.network.client import Client

_BACKENDS = ("wheel_stub.buildapi", "nvidia_stub.buildapi")


def refuse_a_stub(project: SourceProject, client: Client) -> None:
    """Refuse to build a stub where the user has ruled out the vendors' own sites."""
    if project.backend not in _BACKENDS or not (client.offline or client.mirror):
        return
    option = "--offline" if client.offline else "the mirror"
    message = f"{project.label} holds no code. Its build would download a wheel from its vendor, in spite of {option}."
    fix = Fix("Name the vendor's index, or a copy of it, with --extra-index-url; or a folder with the wheel, with -f.")
    raise failure(Cause.INDEX_UNREACHABLE, message, fix=fix)
