"""The command that was run, from which the advised ones are made."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from wheelfit.options import Options, PathLike


@dataclass(frozen=True)
class Invocation:
    """The command that failed, in the parts that an alternative keeps."""

    verb: str
    files: Sequence[str]
    options: Sequence[str]
    place: Sequence[str]
    """The options that name the environment."""
    torch: Sequence[str]
    """Those that describe its torch."""

    @classmethod
    def of(
        cls,
        verb: str,
        options: Options,
        files: Sequence[PathLike],
        constraints: Sequence[PathLike],
        place: Sequence[str],
    ) -> Invocation:
        named = [("-r", file) for file in files] + [("-c", file) for file in constraints]
        return cls(
            verb,
            [os.fspath(word) for pair in named for word in pair],
            options.argv(),
            place,
            options.torch_argv() if verb == "lock" else (),
        )
