"""The Python environment under diagnosis."""

from typing import Literal

from msgspec import Struct


class Interpreter(Struct, frozen=True):
    executable: str = ""
    version: str = ""
    prefix: str = ""
    kind: Literal["venv", "uv", "conda", "system"] = "system"
    chosen_by: str = ""  # "--python", "VIRTUAL_ENV", "CONDA_PREFIX", "project" or "PATH"
    site_packages: str = ""  # where its installer puts packages
    user_site: str = ""  # "" where the interpreter ignores it
    path: tuple[str, ...] = ()  # sys.path
    markers: dict[str, str] = {}  # PEP 508's
    externally_managed: bool = False
    stranded: tuple[str, ...] = ()  # site-packages folders that a venv filled under another Python version
    base_prefix: str = ""  # of the Python that a venv was made from
    stdlib: str = ""
    install_roots: tuple[str, ...] = ()  # what its installer may write to: its own tree, and the user's
    builtin_modules: tuple[str, ...] | None = None  # those inside the program itself
    extension_suffixes: tuple[str, ...] = ()  # the endings of the compiled modules that it can import
    unreadable: tuple[str, ...] = ()  # directories that it would search, and that the user may not read
    project_directory: str | None = None  # where it was found through a project


class Package(Struct, frozen=True):
    name: str  # canonical, as PEP 503 has it
    version: str
    location: str = ""  # the folder on sys.path that holds it
    metadata: str = ""  # its .dist-info or .egg-info
    installer: str = ""  # "pip", "uv", "conda", ...
    origin: str = ""  # a direct URL without credentials, if it came from no index
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    tags: tuple[str, ...] = ()  # of the wheel
    native_bytes: int = 0  # of its shared libraries
    shadowed: bool = False  # another copy comes first on sys.path
    conda_name: str = ""  # the conda package that lists its files, such as pytorch for torch
    editable: bool = False
    requested: bool = False  # its installer marked it as asked for; some mark every package
    reference: str | None = None  # for one from a repository: "git+URL@commit"

    @property
    def is_portable(self) -> bool:
        """Whether it is a manylinux wheel, which brings all that it links to but for a few basic libraries."""
        return self.installer != "conda" and any("manylinux" in tag for tag in self.tags)

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"


class CondaPackage(Struct, frozen=True):
    name: str
    version: str
    build: str = ""
    provides: tuple[str, ...] = ()  # the Python packages whose metadata it lists


class Damage(Struct, frozen=True):
    """Files of a package that are not as its installer left them."""

    package: str
    missing: tuple[str, ...] = ()
    broken: dict[str, str] = {}  # library -> why the loader refuses it
    resized: tuple[str, ...] = ()  # libraries that still load: stripped, patched or replaced
    unreadable_metadata: str = ""  # the path, where the metadata itself is the problem
    unreadable: tuple[str, ...] = ()  # files and directories that are there, but closed to this user
    edited: dict[str, int] = {}  # the size of each file whose hash is not the recorded one, where hashes were compared
    extended: tuple[str, ...] = ()  # those of them that have grown


class Overlap(Struct, frozen=True):
    """Two packages that list the same files with different content."""

    packages: tuple[str, str]
    count: int
    examples: tuple[str, ...]
    on_disk: str = ""  # whose copies are there now, if they all belong to one
    leftovers: tuple[str, ...] = ()  # subpackages that only the other one lists, and that are still there


class DoubleInstall(Struct, frozen=True, kw_only=True):
    """Two versions of one package in one directory."""

    later: Package
    earlier: Package
    leftovers: tuple[str, ...]  # some modules that only the earlier one lists, and that are still there
    intruders: tuple[str, ...]  # some that Python imports in place of the later one's own


class Environment(Struct, frozen=True):
    python: Interpreter = Interpreter()
    packages: tuple[Package, ...] = ()
    conda_packages: tuple[CondaPackage, ...] = ()
    damage: tuple[Damage, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    double_installs: tuple[DoubleInstall, ...] = ()

    def package(self, name: str | None) -> Package | None:
        """The copy that Python would import."""
        return next((p for p in self.packages if p.name == name and not p.shadowed), None)

    def label(self, name: str) -> str:
        """With its version, if it is installed."""
        return package.label if (package := self.package(name)) else name
