"""Package indexes on loopback, whose wheels hold nothing but their version."""

import contextlib
import datetime
import functools
import hashlib
import http.server
import io
import os
import sys
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

from vitbench.features.compare.releases.environments import Environments
from vitbench.features.compare.releases.indexes import today
from vitbench.features.compare.releases.uv import Uv
from vitbench.system.workers import Workers


def nightly(days_ago):
    return f"2.18.0.dev{night(days_ago)}"


def night(days_ago):
    return f"{today() - datetime.timedelta(days=days_ago):%Y%m%d}"


class _Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        """As real indexes do, it lets uv keep what it has seen."""
        self.send_header("Cache-Control", "max-age=600")
        self.send_header("ETag", f'"{os.urandom(8).hex()}"')
        super().end_headers()

    def send_head(self):
        del self.headers["If-Modified-Since"]  # Files change here within a second.
        return super().send_head()

    def log_message(self, *_):
        pass


@dataclass
class StubIndexes:
    folder: Path
    url: str
    stack: contextlib.ExitStack

    def add(self, index, name, version, requires=None, tag="py3-none-any", build=""):
        (folder := self.folder / index / name).mkdir(parents=True, exist_ok=True)
        module = name.replace("-", "_")
        with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
            info = f"{module}-{version}.dist-info"
            wheel.writestr(f"{module}.py", f"__version__ = {version + build!r}")
            needs = f"Requires-Dist: {requires}\n" if requires else ""
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
            wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            wheel.writestr(f"{info}/RECORD", "")
        (folder / f"{module}-{version}-{tag}.whl").write_bytes(content.getvalue())
        sums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.glob("*.whl")}
        links = (f'<a href="{file}#sha256={digest}">{file}</a>' for file, digest in sums.items())
        (folder / "index.html").write_text("\n".join(links))

    def add_releases(self, index, *versions, build=""):
        """Each with its torchvision."""
        for version in versions:
            self.add(index, "torch", version, build=build)
            self.add(index, "torchvision", f"0{version[1:]}", f"torch=={version}")

    def environments(self):
        """As a new command would have them."""
        workers = self.stack.enter_context(contextlib.closing(Workers(sys.executable, 60)))
        environments = Environments(Uv(workers), workers.scratch(), {"timm": "1.0.1"})
        return self.stack.enter_context(contextlib.closing(environments))


@contextlib.contextmanager
def serving(folder, monkeypatch):
    """Makes them the only indexes that pip, uv and vitbench know, with a cache and a working folder of their own."""
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        indexes = StubIndexes(folder, f"http://127.0.0.1:{server.server_port}", stack)
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        for name in ("user", "system"):
            (folder / name / "uv").mkdir(parents=True)
            (folder / name / "uv" / "uv.toml").touch()
        settings = {
            "XDG_CONFIG_HOME": folder / "user",
            "XDG_CONFIG_DIRS": folder / "system",
            "PIP_INDEX_URL": f"{indexes.url}/simple",
            "PIP_CONFIG_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "UV_CACHE_DIR": folder / "uv",
            "VITBENCH_TORCH_INDEX": indexes.url,
            "VITBENCH_TORCH_VARIANT": "cpu",
            "VITBENCH_CACHE_DIR": folder / "cache",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(folder)
        indexes.add_releases("simple", "2.11.0", "2.12.0", "2.12.1", "2.14.1")
        indexes.add("simple", "torch", "2.13.0", tag="cp27-cp27m-linux_i686")
        for name, version in [("timm", "1.0.1"), ("timm", "1.0.2"), ("setuptools", "80")]:
            indexes.add("simple", name, version)
        yield indexes
