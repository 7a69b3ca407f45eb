"""A small stand-in for ComfyUI, with its layout and its ways of loading plug-ins, and plug-ins for it."""

from textwrap import dedent

MAIN = """
import argparse, importlib.util, pathlib, sys

parser = argparse.ArgumentParser()
for flag in ("--cpu", "--quick-test-for-ci"):
    parser.add_argument(flag, action="store_true", required=True)
parser.add_argument("--temp-directory", required=True)
parser.parse_args()

folder = pathlib.Path(__file__).with_name("custom_nodes")
paths = sorted(path for path in folder.iterdir() if not path.name.endswith(".disabled"))
for script in (path / "prestartup_script.py" for path in paths):
    if script.is_file():
        spec = importlib.util.spec_from_file_location("prestartup", script)
        try:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        except Exception as error:
            print("startup:", error)

import nodes, server

server.instance = object()
for path in paths:
    if path.is_dir() or path.suffix == ".py":
        try:
            nodes.load_custom_node(str(path)).send(None)
        except StopIteration as done:
            print(path.name, "loaded" if done.value else "failed")
sys.exit(0)
"""
NODES = """
import importlib.util, logging, os, sys


async def load_custom_node(path):
    try:
        spec = importlib.util.spec_from_file_location(
            path.replace(".", "_"), os.path.join(path, "__init__.py") if os.path.isdir(path) else path
        )
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        if hasattr(module, "comfy_entrypoint"):
            await module.comfy_entrypoint()
        elif not hasattr(module, "NODE_CLASS_MAPPINGS"):
            logging.warning("it has no nodes")
            return False
    except Exception as error:
        logging.warning("it cannot be imported: %s", error)
        return False
    return True
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))
    return folder


def make_host(folder, requires=""):
    (folder / "custom_nodes").mkdir(parents=True)
    files = {"main.py": MAIN, "nodes.py": NODES, "server.py": "instance = None", "folder_paths.py": ""}
    return write(folder, files | {"comfy/cli_args.py": "# --temp-directory", "requirements.txt": requires})


def add_plugin(host, name, code="", requires=None, files=None):
    own = {"__init__.py": dedent(code) + "\nNODE_CLASS_MAPPINGS = {}\n"}
    if requires is not None:
        own["requirements.txt"] = requires
    return write(host / "custom_nodes" / name, own | (files or {}))
