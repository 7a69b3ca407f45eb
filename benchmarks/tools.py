"""What the jobs share: printing a figure, and a copy of the source with something switched off."""

import shutil
import sys
from pathlib import Path

import wheelfit
from wheelfit.catalog.load import shipped_file

BIN = Path(sys.executable).parent


def say(job, ours, peer, theirs, bar, unit="s"):
    ratio = ours / theirs
    verdict = "ok" if ratio <= bar else "MISSED"
    print(
        f"{job:38} {ours:6.2f} {unit}  {peer:16} {theirs:6.2f} {unit}  {ratio:5.2f} x  bar {bar:<4} {verdict}",
        flush=True,
    )


def copy_source(folder):
    """Copy the package into a folder for PYTHONPATH, and return that folder."""
    shutil.copytree(Path(wheelfit.__file__).parent, folder / "wheelfit", dirs_exist_ok=True)
    shutil.copy(shipped_file(), folder / "wheelfit/catalog")
    return folder


def switch_off(source, name, on, off):
    """Replace the text ``on`` in a file of a copy."""
    file = source / "wheelfit" / name
    text = file.read_text()
    if on not in text:
        raise SystemExit(f"{name} no longer has the text that the benchmark replaces: {on}")
    file.write_text(text.replace(on, off))
