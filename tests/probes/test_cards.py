"""The list of accelerators: every vendor's cards, from the bus and from NVIDIA's driver."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from doctor import knowledge
from doctor.model.accelerators import Accelerator
from doctor.model.gpu import Card, Driver, Gpu
from doctor.model.snapshot import Snapshot
from doctor.probes.host.cards import probe_cards
from doctor.probes.nvidia.driver import probe_driver
from doctor.rules.nvidia.stated import with_stated_hardware
from doctor.snapshots.file import decode_snapshot, encode_snapshot, load_snapshot
from doctor.target import this_machine, windows_api

RADEON = Accelerator(vendor="AMD", address="0000:03:00.0", device_id=0x744C, bound_to="amdgpu")


def plug_in(fs, address, vendor, device, kind="0x030000", bound_to=None):
    for name, value in {"vendor": vendor, "device": device, "class": kind}.items():
        fs.create_file(f"/sys/bus/pci/devices/{address}/{name}", contents=f"{value}\n")
    if bound_to:
        fs.create_symlink(f"/sys/bus/pci/devices/{address}/driver", f"../../drivers/{bound_to}")


def test_the_bus_gives_cards_and_not_their_sound_chips_or_a_servers_console(fs):
    fs.add_real_directory(knowledge.__path__[0])
    plug_in(fs, "0000:00:02.0", "0x8086", "0x4680")
    plug_in(fs, "0000:03:00.0", "0x1002", "0x744c", bound_to="amdgpu")
    plug_in(fs, "0000:03:00.1", "0x1002", "0xab30", kind="0x040300")
    plug_in(fs, "0000:04:00.0", "0x1a03", "0x2000")
    target = this_machine({})
    assert probe_cards(target) == (Accelerator(vendor="Intel", address="0000:00:02.0", device_id=0x4680), RADEON)
    assert probe_driver(target) == Driver()


def test_windows_gives_the_same_list(monkeypatch):
    card, sound = r"PCI\VEN_1002&DEV_744C&REV_C8\6&1", r"PCI\VEN_1002&DEV_AB30\6&2"
    facts = {
        card: {"CompatibleIDs": [r"PCI\CC_0300"], "Service": "amdwddmg"},
        sound: {"CompatibleIDs": [r"PCI\CC_0403"]},
    }
    monkeypatch.setattr(windows_api, "pci_devices", lambda: list(facts))
    monkeypatch.setattr(windows_api, "registry_values", lambda key: facts[key.partition("Enum\\")[2]])
    target = this_machine({})
    target.system = "windows"
    assert probe_cards(target) == (replace(RADEON, address=card, bound_to="amdwddmg"),)


@pytest.mark.parametrize(
    ("driver", "label"),
    [
        (Driver(gpus=(Gpu(0, "RTX A6000", (8, 6)),), cards=(Card("0000:41:00.0"),)), "RTX A6000 (sm_86)"),
        (Driver(cards=(Card("0000:41:00.0"),)), "NVIDIA card at 0000:41:00.0"),
        (Driver(platform="wsl", wsl_library="/usr/lib/wsl/lib/libcuda.so.1"), "NVIDIA card"),
    ],
)
def test_an_nvidia_card_is_listed_once_with_the_most_that_is_known(driver, label):
    snapshot = Snapshot(driver=driver, cards=(RADEON, Accelerator(vendor="NVIDIA", address="0000:41:00.0")))
    assert [card.label for card in snapshot.accelerators] == [label, "AMD card at 0000:03:00.0"]
    assert decode_snapshot(encode_snapshot(snapshot).encode(), "it").accelerators == snapshot.accelerators


def test_a_stored_snapshot_has_its_accelerators():
    (card,) = load_snapshot(str(Path(__file__).parent.parent / "formats/snapshot-1.json")).accelerators
    assert (card.vendor, card.architecture) == ("NVIDIA", "sm_70")


def test_a_stated_card_takes_the_place_of_all_that_are_there():
    stated = with_stated_hardware(Snapshot(cards=(RADEON,)), "sm_89", None)
    assert [card.architecture for card in stated.accelerators] == ["sm_89"]
