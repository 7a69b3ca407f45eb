"""Telling a repository's data from its code."""

from __future__ import annotations

import os
import re

_DATA = re.compile(
    r"(?i)data(sets?)?|check_?points?|ckpts?|weights|pretrained|logs?|outputs?|results|runs|wandb|work_dirs?"
)


def is_data_folder(path: str) -> bool:
    """Tell whether a folder has the name of one for data, and is no Python package."""
    return (
        bool(_DATA.fullmatch(os.path.basename(path)))
        and os.path.isdir(path)
        and not os.path.exists(f"{path}/__init__.py")
    )
