"""A loopback server for the benchmarks: the lab's vendor site and a copy of pip's index, behind a link of any speed."""

import hashlib
import json
import re
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from wheelfit.catalog.load import load_catalog
from wheelfit.index.files import parse_file
from wheelfit.index.wheels import Wheels
from wheelfit.network.pip_config import pip_settings
from wheelfit.observer import Observer
from wheelfit.options import Options
from wheelfit.session.open import open_session

PIECE = 1 << 16


class Handler(BaseHTTPRequestHandler):
    """It answers as PyPI does: JSON pages that may be kept for ten minutes, metadata files, and Range."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format, *args):
        pass

    def do_GET(self):
        time.sleep(self.server.latency)
        path = unquote(self.path.partition("?")[0])
        if found := re.fullmatch(r"/simple/([^/]+)/", path):
            self.send_page(found[1])
        elif found := re.fullmatch(r"/files/([^/]+)\.metadata", path):
            self.send_bytes(self.server.metadata(found[1]), "text/plain", 10**8)
        elif found := re.fullmatch(r"/files/([^/]+)", path):
            self.send_file(self.server.file(found[1]), 10**8)
        else:
            self.send_from_the_site(path)

    do_HEAD = do_GET

    def send_page(self, name):
        if page := self.server.page(name):
            self.send_bytes(page, "application/vnd.pypi.simple.v1+json", 600)
        else:
            self.begin(404, 0)

    def send_from_the_site(self, path):
        file = self.server.root / path.lstrip("/")
        if file.is_dir():
            file /= "index.html"
        if file.is_file():
            self.send_file(file, None)
        else:
            self.begin(404, 0)

    def begin(self, status, length, age=None, **headers):
        self.send_response(status)
        headers["Content-Length"] = length
        if age:
            headers["Cache-Control"] = f"max-age={age}, public"
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def send_bytes(self, body, kind, age):
        tag = f'"{hashlib.md5(body).hexdigest()}"'
        if self.headers.get("If-None-Match") == tag:
            return self.begin(304, 0, age, ETag=tag)
        self.begin(200, len(body), age, ETag=tag, Content_Type=kind)
        return self.send_body(body)

    def send_file(self, file, age):
        size = file.stat().st_size
        tag = f'"{file.stat().st_mtime_ns}"'
        headers = {"ETag": tag, "Accept_Ranges": "bytes"}
        headers["Content_Type"] = "text/html" if file.suffix == ".html" else "application/octet-stream"
        if self.headers.get("If-None-Match") == tag:
            self.begin(304, 0, age, **headers)
        elif asked := self.asked_range(size):
            start, end = asked
            self.begin(206, end - start, age, **headers, Content_Range=f"bytes {start}-{end - 1}/{size}")
            self.send_part(file, start, end)
        else:
            self.begin(200, size, age, **headers)
            self.send_part(file, 0, size)

    def asked_range(self, size):
        """Return the start and the end that the request's Range names, or None."""
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not asked:
            return None
        first, last = asked.groups()
        if not first:
            return max(0, size - int(last)), size
        if not last:
            return int(first), size
        return int(first), min(size, int(last) + 1)

    def send_part(self, file, start, end):
        if self.command != "GET":
            return
        step = PIECE if self.server.rate else 1 << 24
        with file.open("rb") as stream:
            for offset in range(start, end, step):
                count = min(step, end - offset)
                self.server.pace(count)
                self.connection.sendfile(stream, offset, count)

    def send_body(self, body):
        if self.command == "GET":
            self.server.pace(len(body) // 8)  # PyPI compresses text to about an eighth
            self.wfile.write(body)


class Network(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, root, store):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rate = None
        self.latency = 0
        self.sent = 0
        self._free_at = 0
        self._lock = threading.Lock()
        self._links = {}
        self._open = open_session(Options(cache_dir=store), pip_settings(None), load_catalog(), Observer())
        self._upstream = self._open.__enter__()
        self._wheels = Wheels(self._upstream.downloads, self._upstream.catalog, self._upstream.tasks, None)
        self.page = cache(self._page)
        self.file = cache(self._file)
        self.metadata = cache(self._metadata)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def pace(self, count):
        """Wait until ``count`` more bytes may be sent. All connections share the link."""
        with self._lock:
            self.sent += count
            self._free_at = max(self._free_at, time.monotonic() - 0.02)
            if self.rate:
                self._free_at += count * 8 / self.rate
            wait = self._free_at - time.monotonic()
        time.sleep(max(0, wait))

    def _page(self, name):
        links = {}
        for url in self._upstream.settings.index_urls:
            page = self._upstream.pages.get(f"{url.rstrip('/')}/{name}/")
            links.update((link.filename, link) for link in page.links)
        if not links:
            return None
        self._links |= links
        files = list(map(file_entry, links.values()))
        return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files}).encode()

    def _file(self, filename):
        return self._upstream.downloads.get(self._links[filename]).path

    def _metadata(self, filename):
        def read(wheel):
            return wheel.read(next(n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)))

        name = canonicalize_name(filename.partition("-")[0])
        return self._wheels.peek(parse_file(name, self._links[filename]), read)


def file_entry(link):
    entry = {
        "filename": link.filename,
        "url": f"/files/{quote(link.filename)}",
        "hashes": {},
        "requires-python": link.requires_python,
        "yanked": link.yanked is not None,
        "core-metadata": link.filename.endswith(".whl"),
    }
    if link.sha256:
        entry["hashes"]["sha256"] = link.sha256
    if link.size:
        entry["size"] = link.size
    return entry
