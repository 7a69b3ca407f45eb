"""Print what this interpreter is and where it installs, as one line of JSON. Imports no installed package."""

import json
import os
import platform
import site
import struct
import sys
import sysconfig
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Dict, Optional


def markers() -> "Dict[str, str]":
    own = sys.implementation.version
    level = "" if own.releaselevel == "final" else own.releaselevel[0] + str(own.serial)
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": "{}.{}.{}{}".format(own.major, own.minor, own.micro, level),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def glibc() -> "Optional[str]":
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1]
    except (AttributeError, IndexError, OSError, ValueError):
        return None


def scheme(virtual: bool) -> "Dict[str, str]":
    paths = sysconfig.get_paths()
    debian = "/usr/lib/python3/dist-packages" in sys.path and not virtual
    if sys.version_info < (3, 10) and debian:
        # Before 3.10 Debian taught only distutils that installers write under /usr/local.
        local = "/usr/local/lib/python{}.{}/dist-packages".format(*sys.version_info)
        paths.update(purelib=local, platlib=local, scripts="/usr/local/bin", data="/usr/local")
    if virtual:  # sysconfig gives the base interpreter's
        paths["include"] = os.path.join(sys.prefix, "include", "site", "python{}.{}".format(*sys.version_info))
    found = {name: paths[name] for name in ("purelib", "platlib", "scripts", "data")}
    found["headers"] = paths["include"]
    return found


def user_scheme() -> "Optional[Dict[str, str]]":
    if not site.ENABLE_USER_SITE:
        return None
    framework = sys.platform == "darwin" and getattr(sys, "_framework", "")
    name = "osx_framework_user" if framework else os.name + "_user"
    paths = sysconfig.get_paths(name)
    packages = site.getusersitepackages()
    found = {"purelib": packages, "platlib": packages, "headers": paths["include"]}
    return dict(found, scripts=paths["scripts"], data=paths["data"])


def torch_folder() -> "Optional[str]":
    spec = find_spec("torch")
    if spec and spec.origin and spec.has_location:
        return os.path.dirname(spec.origin)
    return None


def main() -> None:
    if sys.path and os.path.abspath(sys.path[0]) == os.path.dirname(os.path.abspath(__file__)):
        del sys.path[0]
    virtual = sys.prefix != sys.base_prefix or hasattr(sys, "real_prefix")
    managed = os.path.isfile(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED"))
    found = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "virtual": virtual,
        "externally_managed": managed and not virtual,
        "scheme": scheme(virtual),
        "user_scheme": user_scheme(),
        "include": sysconfig.get_path("include"),
        "sys_path": [path for path in sys.path if path],
        "markers": markers(),
        "platform": sysconfig.get_platform(),
        "bits": struct.calcsize("P") * 8,
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "glibc": glibc(),
        "macos": platform.mac_ver()[0] or None,
        "torch": torch_folder(),
    }
    print("\nwheelfit:" + json.dumps(found))


if __name__ == "__main__":
    main()
