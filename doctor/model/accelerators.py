"""What can be said of a card, whoever made it. What only one vendor's driver knows has types of its own."""

from typing import Literal

from msgspec import Struct

Vendor = Literal["NVIDIA", "AMD", "Intel"]


class Accelerator(Struct, frozen=True, kw_only=True):
    """None is what neither the bus nor the vendor's driver has told."""

    vendor: Vendor
    name: str | None = None
    address: str | None = None  # on the PCI bus: "0000:41:00.0"; on Windows, the device's instance id
    device_id: int | None = None
    bound_to: str | None = None  # the kernel driver that holds it
    architecture: str | None = None  # as the vendor's compiler names it: "sm_86", "gfx1100"
    withheld: bool = False  # the kernel has a render node for it that /dev lacks, as in a container without GPUs

    @property
    def label(self) -> str:
        name = self.name or f"{self.vendor} card" + (f" at {self.address}" if self.address else "")
        return f"{name} ({self.architecture})" if self.architecture else name
