"""A diagnosis as data: the JSON of `doctor diagnose`."""

from collections.abc import Sequence

from msgspec import Struct

from doctor.model.finding import Finding
from doctor.model.reports import Report
from doctor.model.snapshot import Snapshot

from .overview import LinkSummary, Row, chain, overview


class PythonSummary(Struct, frozen=True, kw_only=True):
    executable: str
    version: str
    prefix: str
    kind: str


class GpuSummary(Struct, frozen=True, kw_only=True):
    index: int
    name: str
    capability: tuple[int, int] | None


class MachineSummary(Struct, frozen=True, kw_only=True):
    distribution: str
    cpu: str
    core_groups: tuple[tuple[int, ...], ...]
    driver: str
    gpus: tuple[GpuSummary, ...]


class DiagnosisReport(Report, frozen=True, kw_only=True):
    python: PythonSummary
    machine: MachineSummary
    overview: tuple[Row, ...]
    ignored: tuple[Finding, ...] = ()  # what --ignore took out of `findings`

    @property
    def chain(self) -> list[LinkSummary]:
        return chain(self.overview)


def diagnosis_report(
    snapshot: Snapshot, findings: Sequence[Finding], ignored: Sequence[Finding] = ()
) -> DiagnosisReport:
    python, driver = snapshot.environment.python, snapshot.driver
    return DiagnosisReport(
        findings=tuple(findings),
        python=PythonSummary(
            executable=python.executable, version=python.version, prefix=python.prefix, kind=python.kind
        ),
        machine=MachineSummary(
            distribution=snapshot.host.distribution,
            cpu=snapshot.cpu.name,
            core_groups=snapshot.cpu.core_groups,
            driver=driver.version,
            gpus=tuple(GpuSummary(index=gpu.index, name=gpu.name, capability=gpu.capability) for gpu in driver.gpus),
        ),
        overview=tuple(overview(snapshot, [*findings, *ignored])),
        ignored=tuple(ignored),
    )
