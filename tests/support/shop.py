"""An environment whose packages come from a local index."""

import shutil
import subprocess

from doctor.packages.solving.uv import uv_program
from tests.support.repairs import write

BACKEND = """
import os, zipfile
def build_wheel(directory, *_, **__):
    open({trace!r}, "w")
    with zipfile.ZipFile(os.path.join(directory, "legacy-1.0-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("legacy.py", "")
        wheel.writestr("legacy-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: legacy\\nVersion: 1.0\\n")
        wheel.writestr("legacy-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("legacy-1.0.dist-info/RECORD", "legacy.py,,\\n")
    return "legacy-1.0-py3-none-any.whl"
"""


class Shop:
    """A real environment that is filled from a local index."""

    def __init__(self, bench, index):
        self.bench, self.index = bench, index
        ours = {name: value for name, value in index.environ().items() if name.startswith(("PIP_", "UV_"))}
        bench.environ |= ours | {"XDG_CACHE_HOME": str(bench.root / "cache")}

    def publish(self, name, version, day=None, code="", requires=()):
        self.index.add(name, version, day, {f"{name.replace('-', '_')}/__init__.py": code}, requires)

    def publish_legacy(self):
        """A source archive, which is built by the package `tool`."""
        archive = self.index.directory / "legacy-1.0.tar.gz"
        write(
            self.bench.root / "legacy-1.0/pyproject.toml",
            '[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"\n',
        )
        shutil.make_archive(str(self.index.directory / "legacy-1.0"), "gztar", self.bench.root, "legacy-1.0")
        entry = {
            "filename": archive.name,
            "url": f"/{archive.name}",
            "hashes": {},
            "upload-time": "2023-01-05T12:00:00Z",
        }
        self.index.files["legacy"] = [entry]

    def install(self, *pins):
        command = [uv_program(), "pip", "install", "-q", "--no-deps", "--link-mode=copy", "--python", self.bench.python]
        subprocess.run([*command, *pins], env=self.bench.environ, check=True)

    def versions(self):
        return dict(info.stem.split("-") for info in self.bench.site.glob("*.dist-info"))

    def script(self, code):
        return write(self.bench.root / "work/train.py", code)

    def leftovers(self):
        return list(self.bench.root.glob("cache/*/search/*"))

    def drifted(self, dated=True):
        """app 1.0 needs lib.old, which lib dropped in 1.6."""
        for minor in range(10):
            day = f"2023-{minor + 1:02}-01" if dated else None
            self.publish("lib", f"1.{minor}", day, "old = 1" if minor < 6 else "")
        self.publish("app", "1.0", "2023-02-10" if dated else None, "from lib import old", ["lib"])
        self.publish("app", "2.0", "2023-11-10" if dated else None, "import lib", ["lib"])
        self.install("app==1.0", "lib==1.9")
        self.bench.proof = "import app"
