"""Runs the probes and assembles their facts into one snapshot."""

import time
from collections.abc import Sequence
from functools import cache

import msgspec
from msgspec.structs import replace

from doctor import __version__
from doctor.model.cpu import Cpu
from doctor.model.environment import Environment, Interpreter
from doctor.model.gpu import Driver
from doctor.model.host import Host, Shell
from doctor.model.log import Progress, log
from doctor.model.readiness import Readiness
from doctor.model.snapshot import Snapshot
from doctor.plugins import Probe, load_plugins
from doctor.target import Target
from doctor.target.patience import patiently

from .ahead import parse_pins_ahead
from .host.amd import probe_rocm
from .host.cards import probe_cards
from .host.readiness import probe_readiness, readiness_not_examined
from .host.shell import probe_shell
from .installed import list_packages, probe_installed
from .native.cpu_needs import probe_cpu_needs
from .nvidia.forward_compatibility import probe_forward_compatibility
from .nvidia.toolkits import probe_cudnn_headers, probe_toolkits
from .python.interpreter import probe_interpreter
from .python.packages import Inventory, probe_packages
from .python.project import probe_project
from .python.scripts import read_scripts
from .running import Probes
from .systems import system_probes


def collect(
    target: Target,
    python: str | None,
    *,
    scripts: Sequence[str] = (),
    required: Sequence[str] = (),
    toolchain: bool = False,
    live: bool = False,
    progress: Progress = log,
) -> Snapshot:
    """The machine and one Python environment. A wrong `python` raises InputError."""
    snapshot = patiently(target, lambda: _collect(target, python, toolchain, scripts, required))
    if live:
        from .live.all_reduce import probe_all_reduce
        from .live.frameworks import kernel_compilers, probe_live
        from .live.imports import probe_live_imports

        probes = Probes(snapshot.failures)
        trials = probes.gather("live imports", lambda: probe_live_imports(target, snapshot, progress))
        stacks, has_gpu = (*snapshot.stacks, *kernel_compilers(snapshot)), bool(snapshot.driver.gpus)
        runs = probes.gather(
            "live", lambda: probe_live(target, snapshot.environment.python, stacks, progress, expects_gpu=has_gpu)
        )
        snapshot = replace(snapshot, imports=replace(snapshot.imports, trials=trials), live=runs, ran_live=True)
        all_reduce = probes.run("all-reduce", None, lambda: probe_all_reduce(target, snapshot))
        environment = probes.run("file hashes", snapshot.environment, lambda: _with_hashes_compared(target, snapshot))
        snapshot = replace(snapshot, environment=environment, all_reduce=all_reduce, failures=probes.failed())
    return snapshot


def _with_hashes_compared(target: Target, snapshot: Snapshot) -> Environment:
    from .python.integrity import packages_behind, with_edits

    environment, imports = snapshot.environment, snapshot.imports
    failing = packages_behind([trial.fault for trial in imports.trials if trial.fault], imports)
    names, inventory = {*imports.roots, *imports.reached, *failing}, probe_packages(target, environment.python)
    return replace(environment, damage=with_edits(environment.damage, inventory, names))


def collect_machine(target: Target, *, toolchain: bool = False) -> Snapshot:
    """The machine alone, for commands that need no Python environment."""
    return patiently(target, lambda: _collect(target, Interpreter(), toolchain))


def collect_packages(target: Target, python: str | None) -> Snapshot:
    """Only the versions of the packages, the driver and the kernel, and the project."""
    probes, system = Probes(), system_probes(target)
    driver = probes.start("driver", Driver(), lambda: system.driver(target))
    found = probe_interpreter(target, python)
    inventory = probes.run("packages", Inventory(target, found), lambda: probe_packages(target, found))
    directory = found.project_directory or target.working_directory()
    return Snapshot(
        environment=inventory.environment,
        project=probes.run("project", None, lambda: probe_project(target, found, directory)),
        host=probes.run("host", Host(), lambda: system.host(target)),
        driver=driver(),
        failures=probes.failed(),
    )


def _collect(
    target: Target,
    given: str | Interpreter | None,
    toolchain: bool,
    script_names: Sequence[str] = (),
    required: Sequence[str] = (),
) -> Snapshot:
    scripts = read_scripts(target, script_names)
    probes = Probes()
    host, system = target.host, system_probes(target)
    driver = probes.start("driver", Driver(), lambda: target.stated or host.once("driver", lambda: system.driver(host)))
    python = given if isinstance(given, Interpreter) else probe_interpreter(target, given)
    inventory = probes.run("packages", Inventory(target, python), lambda: list_packages(target, python))
    parse_pins_ahead(environment := inventory.environment)
    toolkits = probes.gather("toolkits", lambda: probe_toolkits(target, environment, probes.failures))
    directory = python.project_directory or target.working_directory()
    project = probes.run("project", None, lambda: probe_project(target, python, directory))
    # Without a lock beside it, the file may be a `pip freeze`, which also names all that nothing imports.
    inventory.declared = project.declared if project and project.locked else ()

    @cache
    def machine() -> Snapshot:
        return Snapshot(
            host=probes.run("host", Host(), lambda: system.host(target)),
            shell=probes.run("shell", Shell(), lambda: probe_shell(target, python.prefix)),
            cpu=probes.run("cpu", Cpu(), lambda: host.once("cpu", lambda: system.cpu(host))),
            cudnn_headers=probes.gather("cuDNN headers", lambda: probe_cudnn_headers(target, toolkits)),
        )

    installed = probe_installed(inventory, toolkits, scripts, required, meanwhile=machine)
    probes.failures += installed.failures
    environment = replace(
        environment, damage=installed.damage, overlaps=installed.overlaps, double_installs=installed.double_installs
    )
    snapshot = replace(
        machine(),
        doctor_version=__version__,
        taken=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        toolkits=toolkits,
        libraries=installed.libraries,
        environment=environment,
        project=project,
        stacks=installed.stacks,
        imports=installed.imports,
        numpy_1_extensions=installed.numpy_1_extensions,
        cpu_needs=probes.gather("CPU needs", lambda: probe_cpu_needs(target, environment, machine().cpu)),
        driver=driver(),
        cards=() if target.stated else probes.gather("cards", lambda: probe_cards(host)),
        unresponsive=target.unresponsive,
        not_examined=("libraries",) if installed.libraries.unmodelled else (),
        stated_hardware=target.stated is not None or target is not host,
    )
    readiness = probes.run("readiness", Readiness(), lambda: probe_readiness(target, snapshot))
    windows = probes.run("Windows' runtimes", snapshot.windows, lambda: system.windows(target, inventory, snapshot))
    not_examined = (*snapshot.not_examined, *readiness_not_examined(target, snapshot))
    snapshot = replace(snapshot, readiness=readiness, windows=windows, not_examined=not_examined)
    forward = probes.gather("forward compatibility", lambda: probe_forward_compatibility(target, snapshot))
    rocm = probes.run("ROCm", snapshot.rocm, lambda: probe_rocm(target, inventory, snapshot))
    snapshot = replace(snapshot, forward_compatibility=forward, rocm=rocm)
    if toolchain:
        from .toolchain.compilers import probe_toolchain

        snapshot = replace(snapshot, toolchain=probes.run("toolchain", None, lambda: probe_toolchain(target, toolkits)))
    return replace(snapshot, facts=_facts_of_plugins(target, snapshot, probes), failures=probes.failed())


def _facts_of_plugins(target: Target, snapshot: Snapshot, probes: Probes) -> dict[str, object]:
    plugins, failures = load_plugins("doctor.probes", Probe)
    probes.failures += failures

    def ask(plugin: Probe) -> object:
        # As JSON gives it back, so that a check sees the same value in a saved snapshot.
        return probes.run(
            plugin.name, None, lambda: msgspec.json.decode(msgspec.json.encode(plugin.run(target, snapshot)))
        )

    return {plugin.name: fact for plugin in plugins if (fact := ask(plugin)) is not None}
