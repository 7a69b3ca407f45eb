"""An index that is a folder of pages, which can be read in place or served."""

import hashlib

from tests.support.wheels import make_wheel


def publish(folder, name, *versions, **wheel):
    """Add wheels, and return the index's URL."""
    page = folder / name
    for version in versions:
        make_wheel(page, name, version, **wheel)
    digests = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(page.glob("*.whl"))}
    links = (f'<a href="{file}#sha256={digest}">{file}</a>\n' for file, digest in digests.items())
    (page / "index.html").write_text("".join(links))
    return folder.as_uri()
