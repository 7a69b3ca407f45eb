"""Comparing an op's numbers with the right ones. The steps' process and the judge both do that."""

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence


def is_close(got: "Sequence[float]", expect: "Sequence[float]", tolerance: float) -> bool:
    if len(got) != len(expect):
        return False
    return all(math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) for a, b in zip(got, expect))
