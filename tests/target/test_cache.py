"""The cache may save time, and do nothing else."""

import os
import random
import shutil
import subprocess
import time
import zlib

import pytest
from msgspec.structs import replace

from doctor.model import log
from doctor.probes.nvidia.nvcc import nvcc_version
from doctor.target import cache, this_machine
from tests.support.bench import OLD
from tests.support.repairs import write


@pytest.fixture
def staged(bench, monkeypatch):
    monkeypatch.setattr("doctor.target.cache.SETTLING_SECONDS", 0.02)  # this disk's clock ticks faster than that
    monkeypatch.chdir(bench.home)
    bench.linked_framework()
    bench.toolkit(OLD)
    write(bench.site / "lib/__init__.py", "old = 1\n")
    write(bench.site / "app/__init__.py", "import os, random\nfrom lib import old\nif os.getenv('FAST'):\n  import x\n")
    bench.register("lib", "1", "lib")
    bench.register("app", "1", "app", requires=["lib"])
    return bench


def examine(bench, monkeypatch):
    """The snapshot, and whether the cache gave the packages' facts."""
    time.sleep(0.03)
    lines = []
    monkeypatch.setattr(log, "listeners", [lines.append])
    snapshot = bench.snapshot()
    was_cached = any(line.startswith("the packages of") and "nothing has changed" in line for line in lines)
    return replace(snapshot, taken="", readiness=None), was_cached


def packages_entry(bench):
    (entry,) = (
        path for path in bench.root.glob("cache/*/probes/*") if b"providers" in zlib.decompress(path.read_bytes())
    )
    return entry


def without_cache(bench, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("doctor.target.cache.cache_directory", lambda target, name: None)
        return examine(bench, patch)[0]


def toggle(path, text=""):
    path.unlink() if path.exists() else write(path, text)


def rewrite_unseen(path, one, other):
    """With the same size and the same time of modification."""
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content.replace(one, other) if one in content else content.replace(other, one))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def hide(path):
    hidden = path.with_name(f"{path.name}.away")
    hidden.rename(path) if hidden.exists() else path.rename(hidden)


def changes(bench):
    cuda, environ = bench.root / f"cuda-{OLD}/lib64", bench.environ
    search_paths = [environ["LD_LIBRARY_PATH"], str(bench.home)]
    return [
        lambda: rewrite_unseen(bench.site / "lib/__init__.py", b"old", b"new"),
        lambda: rewrite_unseen(cuda / f"libcublas.so.{OLD}", b"cublasCreate_v2", b"cublasCreate_v3"),
        lambda: rewrite_unseen(bench.site / "app-1.dist-info/METADATA", b"Dist: lib", b"Dist: lob"),
        lambda: rewrite_unseen(bench.site / "app-1.dist-info/RECORD", b"/__init__.py", b"/__gone__.py"),
        lambda: hide(cuda / f"libcudart.so.{OLD}"),
        lambda: hide(bench.site / "mxnet/libmxnet.so"),
        lambda: hide(bench.site / "lib-1.dist-info"),
        lambda: toggle(bench.site / f"mxnet/libcudart.so.{OLD}", "no library"),
        lambda: toggle(bench.site / "lib/old.py"),
        lambda: toggle(bench.site / "x.py"),
        lambda: toggle(bench.home / "random.py"),
        lambda: toggle(bench.site / "more.pth", f"{bench.home}\n"),
        lambda: environ.pop("FAST", None) or environ.update(FAST="1"),
        lambda: (search_paths.reverse(), environ.update(LD_LIBRARY_PATH=search_paths[0])),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_cache_never_hides_a_change(staged, monkeypatch, seed):
    order = changes(staged) * 2
    random.Random(seed).shuffle(order)
    for change in order:
        examine(staged, monkeypatch)
        assert examine(staged, monkeypatch)[1]
        change()
        assert examine(staged, monkeypatch)[0] == without_cache(staged, monkeypatch)


def test_a_variable_that_no_probe_reads_keeps_the_cache_and_none_is_stored(staged, monkeypatch):
    staged.environ["FAST"] = "hunter2"
    examine(staged, monkeypatch)
    staged.environ["SLURM_JOB_ID"] = "7"
    assert examine(staged, monkeypatch)[1]
    assert b"hunter2" not in zlib.decompress(packages_entry(staged).read_bytes())


def test_a_file_that_has_only_just_changed_is_not_trusted(staged, monkeypatch):
    monkeypatch.setattr("doctor.target.cache.SETTLING_SECONDS", 600)
    examine(staged, monkeypatch)
    assert not examine(staged, monkeypatch)[1]


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "directory", "no directory"])
def test_a_damaged_or_unwritable_cache_costs_only_time(staged, monkeypatch, damage):
    expected, _ = examine(staged, monkeypatch)
    entry = packages_entry(staged)
    content = entry.read_bytes()
    if damage == "no directory":
        shutil.rmtree(entry.parent)
        write(entry.parent)
    elif damage == "directory":
        entry.unlink()
        entry.mkdir()
    else:
        flipped = content[:200] + bytes([content[200] ^ 1]) + content[201:]
        entry.write_bytes({"cut": content[:-9], "flipped": flipped, "empty": b""}[damage])
    assert examine(staged, monkeypatch) == (expected, False)


def test_a_compiler_is_asked_again_once_it_is_replaced_and_a_script_each_time(bench, monkeypatch):
    monkeypatch.setattr("doctor.target.cache.SETTLING_SECONDS", 0)
    nvcc, calls = bench.root / "nvcc", bench.root / "calls"

    def compile_nvcc(version):
        body = f'fputs(".", fopen("{calls}", "a")); puts("release 1, V{version}");'
        source = f"#include <stdio.h>\nint main() {{ {body} }}"
        subprocess.run(["cc", "-xc", "-", "-o", nvcc], input=source, text=True, check=True)

    def ask_twice():
        time.sleep(0.03)
        calls.write_text("")
        return {nvcc_version(this_machine(bench.environ), str(nvcc)) for _ in range(2)}, calls.read_text()

    compile_nvcc("12.4.1")
    assert ask_twice() == ({"12.4.1"}, ".")
    compile_nvcc("12.8.0")
    assert ask_twice() == ({"12.8.0"}, ".")
    nvcc.write_text(f"#!/bin/sh\nprintf . >> {calls}\necho release 1, V13.0.0\n")
    assert ask_twice() == ({"13.0.0"}, "..")


@pytest.mark.parametrize("place", ["site-packages", "checkout"])
def test_a_reinstalled_or_edited_doctor_does_not_use_the_old_results(tmp_path, monkeypatch, place):
    own = tmp_path / place / "doctor"
    write(own / "target/cache.py")
    monkeypatch.setattr(cache, "__file__", str(own / "target/cache.py"))
    before = cache._own_code.__wrapped__()
    assert cache._own_code.__wrapped__() == before
    time.sleep(0.03)
    if place == "site-packages":
        shutil.rmtree(own)
    write(own / "target/cache.py", "changed")
    assert cache._own_code.__wrapped__() != before
