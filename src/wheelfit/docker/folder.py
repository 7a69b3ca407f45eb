"""Writing a Dockerfile step's program and data into a folder, beside whatever the user keeps there."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from wheelfit.lock.written_files import ANY, WrittenFiles, digest_of, read_small, refuse

_DATA_KEYS = {"python", "machine", "torch", "requires", "packages"}
_PROGRAM_OF_0_1_0 = {
    "program/__main__.py": "66bfbabb3ccaf0439ed99c9a043ba4a0a6455f732f8ff27d7940867ed0fafc28",
    "program/docker_check.py": "d8b97478d9f10c8d3059959612d8992a09abc88ee58d32eea4e071a2725d1b08",
    "program/docker_fetch.py": "4649318bee1cd26bcd465f8cdbc61e169b8544a96da04b5ff98293b21b3720d0",
    "program/docker_image.py": "0c85c4efc34ad0126ce2d183d3a7adc29723cc238a3eb2ee1eb2b7f4dab50bd2",
    "program/driver.py": "50bf29c02dc497f9858df289a146107e1f4f8669ebec15a8c73c50c6a756b5cb",
    "program/gpu_code.py": "7d8e13796150ba631dc36eabe6511551df86c90a9b91a4186310de795b802bde",
    "program/loadable.py": "1aff2fcb4b355bcdab7766849e8c662049cfda0ef9e1e06804f402bbf4e92e84",
    "program/main_module.py": "39c9aec01e8d62201e55922f562f535b2bd7c0eeaab053d72fadd88ef5418f3b",
    "program/rules.json": "a6bdbdde250bfd15e504e481365898fab350284e7e47290faf5d082f13e23859",
    "program/run_steps.py": "8f47d95c6f7f976d4f66e741c5f181eebac51db81b79f68efbc383a6c02df128",
    "program/step_verdict.py": "ff3101a7a8bf49505473194bb34b366215df573168eadac22cb76922cbc171c7",
    "program/torch_abi.py": "1d85413e4cb1267f18e03394738c454296d38217b1cd2da18cc96ef626543314",
    "program/witness.py": "d3e5d5b9dd1b11e50a6a1ab038f88e04446e71f38ea28375a9fae9688d307a23",
}
_OF_A_PROGRAM = re.compile(r"program/\w+\.(py|json)")
_ATTRIBUTES = "program/.gitattributes"


def write_step(folder: Path, program: Mapping[str, str], data: Mapping[str, str]) -> None:
    """Write all the files; or none, if one of the user's is in the way."""
    made = WrittenFiles(folder, _unrecorded)
    refuse(folder / name for name in data if made.owns(name) and _is_other_data(folder / name))
    texts = {f"program/{name}": text for name, text in program.items()} | dict(data)
    if not made.obstacle(_ATTRIBUTES):
        texts[_ATTRIBUTES] = _marked_as_generated(program)
    made.write({name: text.encode() for name, text in texts.items()}, may_change=data)
    _remove_retired_files(made, texts)


def _marked_as_generated(names: Iterable[str]) -> str:
    """Return git attributes by which GitHub and GitLab fold these files in a review, and no file of the user's."""
    lines = [f"/{name} linguist-generated gitlab-generated\n" for name in sorted(names)]
    return (
        "# Written by `wheelfit export dockerfile`. These files change with wheelfit, and not with a lock.\n"
        + "".join(lines)
    )


def _remove_retired_files(made: WrittenFiles, current: Container[str]) -> None:
    """Remove the files of an earlier export's program that this one does not have, unless they were edited."""
    retired = [name for name in made.names if _OF_A_PROGRAM.fullmatch(name) and name not in current]
    for name in filter(made.owns, retired):
        path = made.folder / name
        with made.writing({name: digest_of(read_small(path))}) as owned:
            owned.remove(path)


def _is_other_data(path: Path) -> bool:
    """Return whether a file is there that is not a step's data."""
    with suppress(ValueError, TypeError, RecursionError):
        return not _DATA_KEYS.issubset(json.loads(read_small(path)))
    return path.exists()


def _unrecorded(folder: Path) -> dict[str, str]:
    """Return the digests of what 0.1.0 wrote into a folder, if the folder holds a file of that version's program."""
    if not any(digest_of(read_small(folder / name)) == digest for name, digest in _PROGRAM_OF_0_1_0.items()):
        return {}
    present = {name: digest for name, digest in _PROGRAM_OF_0_1_0.items() if (folder / name).exists()}
    return present | {"torch.json": ANY, "lock.json": ANY}
