"""The Xid errors that NVIDIA's driver has written to the kernel's log, where this user may read it."""

import re

from doctor.model.gpu import Xid
from doctor.system.programs import ToolError
from doctor.target import Target

# [ 966.503025] NVRM: Xid (PCI:0000:41:00): 79, pid=...; old drivers leave out "PCI:".
# Under MIG the instance follows the address: "(PCI:0000:01:00 GPU-I:05)". An NVLink error says if it is "Nonfatal".
_XID = r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})[^)]{0,40}\): ([0-9]{1,4}),"
_SECONDS_SINCE_BOOT = r"\[? *([0-9]{1,12})\.[0-9]"
_TIMEOUT = 2


def probe_xids(target: Target) -> tuple[Xid, ...] | None:
    """None where the log is closed to this user, as most distributions have it."""
    dmesg = target.which("dmesg")
    try:
        answer = target.run([dmesg], timeout=_TIMEOUT) if dmesg else None
    except ToolError:
        return None
    if answer is None or answer.returncode:
        return None
    return xids_in(answer.stdout, _seconds(target.read_text("/proc/uptime")))


def xids_in(log: str, uptime: int | None) -> tuple[Xid, ...]:
    """One entry for each card and code."""
    xids: dict[tuple[str, int], Xid] = {}
    for line in log.splitlines():
        if (match := re.search(_XID, line)) and " Nonfatal " not in line:
            device, code, logged = match[1].lower()[-len("0000:41:00") :], int(match[2]), _seconds(line)
            earlier = xids.get((device, code))
            hours_ago = None if uptime is None or logged is None else max(uptime - logged, 0) // 3600
            count = earlier.count + 1 if earlier else 1
            xids[device, code] = Xid(code=code, device=device, count=count, hours_ago=hours_ago)
    return tuple(xids.values())


def _seconds(text: str) -> int | None:
    match = re.match(_SECONDS_SINCE_BOOT, text)
    return int(match[1]) if match else None
