"""The conda packages that give a framework the CUDA libraries that it was built for."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from doctor.knowledge.tables import load_table
from doctor.model.versions import is_of_release, numbers

from .libraries import CUDNN, family, stem, suffix


class _Table(Struct, frozen=True):
    split_from: str
    cudatoolkit: dict[str, int]
    cudnn: dict[str, int]


class Runtime(Struct, frozen=True):
    specs: tuple[str, ...] = ()
    download_bytes: int | None = None
    unavailable: str = ""  # why there is none


@cache
def _table() -> _Table:
    return load_table("nvidia/runtimes", _Table)


def first_split_cuda() -> str:
    """From this release on, conda-forge has each of CUDA's parts as a package, nvcc among them."""
    return _table().split_from


def runtime_for(sonames: Sequence[str], cuda: str, cudnn: str) -> Runtime:
    """`cuda` is "10.0", or "11" where any release of it will do. `cudnn` is the oldest that will."""
    table, wanted = _table(), numbers(cuda)
    is_split = wanted[:1] >= numbers(table.split_from)[:1]
    sizes = [size for name, size in table.cudatoolkit.items() if is_of_release(name, cuda)]
    if not wanted:
        return Runtime(unavailable="its files do not say which CUDA it was built for")
    if not is_split and not sizes:
        return Runtime(unavailable=f"conda-forge has no CUDA {cuda}")
    specs, megabytes = [f"{'cuda-version' if is_split else 'cudatoolkit'}={cuda}"], sum(sizes[-1:])
    for soname in sonames:
        known = family(soname)
        if known is None or not known.conda or (stem(soname) == CUDNN and suffix(soname) not in table.cudnn):
            return Runtime(unavailable=f"no conda-forge package is known to hold {soname}")
        if stem(soname) == CUDNN:
            major = int(suffix(soname))
            specs.append(f"cudnn>={cudnn if numbers(cudnn)[:1] == (major,) else major},<{major + 1}")
            megabytes += table.cudnn[str(major)]
        elif is_split or known.separate:
            specs.append(known.conda)
    return Runtime(tuple(dict.fromkeys(specs)), None if is_split else megabytes * 10**6)
