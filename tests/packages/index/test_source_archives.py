"""What is read from a source archive."""

import shutil

from doctor.packages.index.source_archives import source_facts
from tests.support.repairs import write


def test_a_marker_that_uv_cannot_read_is_mended(tmp_path):
    write(tmp_path / "pyzmq-20/PKG-INFO", 'Requires-Dist: py ; implementation_name === "pypy"\nRequires-Dist: a===1\n')
    with open(shutil.make_archive(tmp_path / "pyzmq", "gztar", tmp_path, "pyzmq-20"), "rb") as archive:
        assert source_facts(archive.read()).requirements == ('py ; implementation_name == "pypy"', "a===1")
