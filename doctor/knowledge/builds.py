"""The official GPU wheels of the frameworks, as builds.toml lists them."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct

from doctor.model.gpu import GpuNeeds, Kernels
from doctor.model.host import System
from doctor.model.systems import SYSTEMS
from doctor.model.versions import local_label, numbers, public, with_label_of

from .frameworks import description_of, matches
from .tables import load_table

BUILDS_TABLE = "the doctor's table of builds"
_PYTORCH_INDEX = "https://download.pytorch.org/whl"
_FROM_PYTORCH = ("torch", "torchvision", "torchaudio", "torchtext", "torchcodec")
# The labels that are directories of that index: https://pytorch.org/get-started/locally/
_LABEL = re.compile(r"cpu|xpu|cu\d+|rocm\d[\d.]*")


class _Variant(Struct, frozen=True, forbid_unknown_fields=True):
    cuda: str
    requirement: str = ""
    wheel: str = ""
    architectures: str = ""
    tag: str = ""
    toolkit: bool = False
    linux_only: bool = False


class _Series(Struct, frozen=True, forbid_unknown_fields=True):
    variants: tuple[_Variant, ...]
    releases: dict[str, dict[str, str]] = {}
    same_version: str = ""
    python: str = ""
    glibc: str = ""
    also: tuple[str, ...] = ()


class BuildFamily(Struct, frozen=True, forbid_unknown_fields=True):
    """One framework's part of builds.toml, which explains the fields."""

    packages: tuple[str, ...]
    sources: tuple[str, ...]
    series: tuple[_Series, ...]
    cpu_only: dict[System, dict[str, str]] = {}
    systems: tuple[System, ...] = ("linux",)
    index: str = ""
    conda: str = ""
    note: str = ""


class OfficialBuild(Struct, frozen=True, kw_only=True):
    """One release of a framework, built for one system and one CUDA release, or for another vendor."""

    framework: str
    version: str
    system: System
    cuda: str
    architectures: tuple[str, ...]  # as PyTorch writes them: "8.6", "9.0+PTX"; empty where no source gives them
    requirement: str  # the name to install, with its extras
    wheel: str  # the package that holds the GPU code
    tag: str | None  # the local version of a build from the framework's own index: "cu126"
    index: str | None  # None for the default index
    needs_toolkit: bool  # the wheel brings no CUDA libraries
    companions: dict[str, str]  # the versions of torchvision and torchaudio that go with it
    pythons: tuple[str, str] | None  # the oldest and the newest; None where unknown
    glibc: str
    also: tuple[str, ...]  # constraints that its metadata leaves out

    @property
    def package(self) -> str:
        return self.requirement.partition("[")[0]

    @property
    def label(self) -> str:
        return f"{self.package} {self.version} for {f'CUDA {self.cuda}' if self.cuda else self.tag}"

    @property
    def labelled_version(self) -> str:
        return self._tagged(self.version)

    @property
    def needs(self) -> GpuNeeds:
        names = {name: name.removesuffix("+PTX").replace(".", "") for name in self.architectures}
        kernels = Kernels(
            path=f"by {BUILDS_TABLE}, its wheel",
            sass=tuple(names.values()),
            ptx=tuple(number for name, number in names.items() if name.endswith("+PTX")),
        )
        return GpuNeeds(
            label=f"{self.package} {self._tagged(self.version)}",
            package=self.package,
            cuda=self.cuda,
            cuda_source=BUILDS_TABLE,
            kernels=(kernels,) if names else (),
        )

    def is_for_python(self, python: str) -> bool:
        if self.pythons is None:
            return True
        return numbers(self.pythons[0]) <= numbers(python)[:2] <= numbers(self.pythons[1])

    def pins(self, companions: Iterable[str] = ()) -> list[str]:
        """The requirements that install this build and those of these companions that it has."""
        versions = {name: self.companions[name] for name in companions if name in self.companions}
        versions = {self.requirement: self.version, **versions}
        return [f"{name}=={self._tagged(version)}" for name, version in versions.items()]

    def _tagged(self, version: str) -> str:
        return f"{version}+{self.tag}" if self.tag else version


@cache
def families() -> dict[str, BuildFamily]:
    return load_table("builds", dict[str, BuildFamily])


def family_name(package: str) -> str | None:
    """The key in `families()` of the framework that is installed under this name."""
    return next((key for key, family in families().items() if matches(package, family.packages)), None)


def opens_cuda_itself(name: str) -> bool:
    """Such as CTranslate2, which is no framework, and opens CUDA's libraries at its first use of the GPU."""
    description = description_of(name) if family_name(name) is None else None
    return description is not None and any(step.when == "gpu" and step.dlopen for step in description.steps)


def family_of(package: str) -> BuildFamily | None:
    framework = family_name(package)
    return families()[framework] if framework else None


def official_builds(framework: str, system: System, version: str | None = None) -> list[OfficialBuild]:
    """The builds for x86_64. `version` is added where the table knows it only as part of a series."""
    plain = public(version) if version else None
    return [build for series in families()[framework].series for build in _builds(framework, series, system, plain)]


def is_in(version: str, constraint: str) -> bool:
    """Whether a final release meets a version constraint of the table."""
    from packaging.specifiers import SpecifierSet  # slow to import, and a healthy machine never gets here

    is_final = version == ".".join(map(str, numbers(version)))
    return is_final and version in SpecifierSet(constraint)


def _builds(framework: str, series: _Series, system: System, version: str | None) -> Iterator[OfficialBuild]:
    family = families()[framework]
    oldest, _, newest = series.python.partition("-")
    releases = dict(series.releases)
    if version and series.same_version and is_in(version, series.same_version):
        releases.setdefault(version, {})
    for variant in series.variants if system in family.systems else ():
        if variant.linux_only and not SYSTEMS[system].is_unix:
            continue
        requirement, tag = variant.requirement or framework, variant.tag or None
        if family.index and not SYSTEMS[system].has_cuda_builds_on_pypi:
            tag = f"cu{variant.cuda.replace('.', '')}"
        for release, companions in releases.items():
            yield OfficialBuild(
                framework=framework,
                version=release,
                system=system,
                cuda=variant.cuda,
                architectures=tuple(variant.architectures.split()),
                requirement=requirement,
                wheel=variant.wheel or requirement.partition("[")[0],
                tag=tag,
                index=f"{family.index}/{tag}" if tag else None,
                needs_toolkit=variant.toolkit,
                companions=companions,
                pythons=(oldest, newest) if oldest and release in series.releases else None,
                glibc=series.glibc,
                also=series.also,
            )


class Companion(Struct, frozen=True):
    requirement: str
    index_url: str


def has_labelled_builds(package: str) -> bool:
    """Whether one version comes in several builds, such as 2.9.0+cpu and 2.9.0+cu126."""
    return package in _FROM_PYTORCH


def index_of(package: str, version: str) -> str:
    """The index of a build such as torch 2.9.0+cu126; "" for one from the default index."""
    label = local_label(version)
    if not has_labelled_builds(package) or not _LABEL.fullmatch(label):
        return ""
    return f"{_PYTORCH_INDEX}/nightly/{label}" if ".dev" in public(version) else f"{_PYTORCH_INDEX}/{label}"


def companion_for(name: str, host: str, host_version: str) -> Companion | None:
    family, index = family_of(host), index_of(host, host_version)
    versions = (series.releases.get(public(host_version), {}).get(name) for series in (family.series if family else ()))
    version = next(filter(None, versions), None)
    if version is None or (local_label(host_version) and not index):
        return None
    return Companion(requirement=f"{name}=={with_label_of(version, host_version)}", index_url=index)
