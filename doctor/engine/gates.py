"""What a CI job or a job's prologue demands of a diagnosis."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from doctor.model.errors import InputError
from doctor.model.finding import Finding, errors, worst_first
from doctor.model.names import canonical
from doctor.model.snapshot import Snapshot
from doctor.plugins import kind_of, kinds
from doctor.rules.nvidia.visibility import visible_gpus

if TYPE_CHECKING:  # a diagnosis imports packaging only once its probes have started
    from packaging.requirements import Requirement

FailOn = Literal["error", "warning"]
_GPU = "gpu"


class Gates(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """The fields are those of `[tool.doctor]` in pyproject.toml."""

    require: tuple[str, ...] = ()  # "gpu", or a requirement such as "torch>=2"
    ignore: tuple[str, ...] = ()  # "ID" or "ID:PACKAGE"
    fail_on: FailOn | None = None  # None is "error", unless other gates that these are added to say otherwise

    def __add__(self, later: "Gates") -> "Gates":
        return Gates(
            require=self.require + later.require,
            ignore=self.ignore + later.ignore,
            fail_on=later.fail_on or self.fail_on,
        )

    def required_packages(self) -> list["Requirement"]:
        return [_requirement(text) for text in self.require if text.strip().lower() != _GPU]

    def validate(self) -> None:
        """Raises InputError, since a misspelt gate would let everything pass."""
        self.required_packages()
        for finding_id, _ in map(_id_and_package, self.ignore):
            require_known_id(finding_id)

    def ignores(self, finding: Finding) -> bool:
        return any(
            finding_id == finding.id and (not package or package in finding.involved)
            for finding_id, package in map(_id_and_package, self.ignore)
        )

    def apply(self, findings: Sequence[Finding], snapshot: Snapshot) -> tuple[Finding, ...]:
        """The findings that are not ignored, and one for each requirement that is not met."""
        kept = [finding for finding in findings if not self.ignores(finding)]
        unmet = list(_absent_packages(self.required_packages(), snapshot))
        if any(text.strip().lower() == _GPU for text in self.require):
            unmet += _absent_gpu(kept, snapshot)
        return worst_first([*kept, *(finding for finding in unmet if not self.ignores(finding))])

    def passes(self, findings: Sequence[Finding]) -> bool:
        return not any(finding.severity in ("error", self.fail_on) for finding in findings)


def require_known_id(finding_id: str) -> None:
    if finding_id not in kinds():
        from difflib import get_close_matches

        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(finding_id, kinds(), 1))
        raise InputError(f"no check reports {finding_id!r}.{hint} `doctor checks` lists the ids.")


def _id_and_package(text: str) -> tuple[str, str]:
    finding_id, _, package = text.partition(":")
    return finding_id.strip().lower(), canonical(package.strip())


def _requirement(text: str) -> "Requirement":
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return Requirement(text)
    except InvalidRequirement:
        raise InputError(f"cannot require {text!r}: write gpu, or a package such as torch or 'torch>=2'.") from None


def _absent_packages(requirements: Sequence["Requirement"], snapshot: Snapshot) -> Iterator[Finding]:
    from doctor.rules.packages.requirements import allows

    python = snapshot.environment.python
    for requirement in requirements:
        name = canonical(requirement.name)
        package = snapshot.environment.package(name)
        applies = not requirement.marker or requirement.marker.evaluate(python.markers)
        if applies and not (package and allows(requirement.specifier, package.version)):
            found = f"{package.label} is installed" if package else "it is not installed"
            yield Finding(
                id="requirement-unmet",
                severity="error",
                summary=f"{requirement} is required, and {found}.",
                evidence=(f"the environment is {python.prefix}",),
                remedy="Install it, or name the right environment with --python.",
                packages=(name,),
            )


def _absent_gpu(findings: Sequence[Finding], snapshot: Snapshot) -> Iterator[Finding]:
    driver = snapshot.driver
    answers = snapshot.stated_hardware or driver.nvml.state == "ok"
    if (answers and visible_gpus(snapshot)) or (driver.platform == "tegra" and not driver.gpus):
        return
    about_gpu = [finding for finding in findings if kind_of(finding.id).is_about_the_gpu]
    if not errors(about_gpu):  # else the cause fails the gate already
        reason = "no NVIDIA card was found" if snapshot.examined("driver") else "the driver could not be examined"
        if driver.has_hardware:
            reason = "the machine has an NVIDIA card, and no working driver offers it to this process"
        yield Finding(
            id="requirement-unmet",
            severity="error",
            summary="A GPU is required, and this process can use none.",
            evidence=tuple(finding.summary for finding in about_gpu) or (reason,),
            remedy="Run this where a GPU is, or ask the scheduler or the container engine for one.",
        )
