"""What this machine has: the GPU, the tools and the Python packages."""

import dataclasses
import datetime
import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any


class NoDevice(Exception):
    """The message says why, for each platform that was tried."""


@dataclasses.dataclass(frozen=True)
class Gpu:
    platform: str
    driver: str
    devices: list[str]
    is_standin: bool

    @property
    def is_real(self) -> bool:
        """False for the host platform and for a stand-in driver."""
        return self.platform != "host" and not self.is_standin


def ask_ferry(ferry_info: Path) -> dict[str, Any]:
    info = subprocess.run([ferry_info, "--json"], capture_output=True, text=True, check=False)
    if info.returncode != 0:
        raise NoDevice(f"{ferry_info} cannot run here: {info.stderr.strip()}")
    return dict(json.loads(info.stdout))


def find_gpu(info: dict[str, Any], wanted: str | None) -> Gpu:
    platforms = {each["name"]: each for each in info["platforms"]}
    reasons = []
    for name in [wanted] if wanted else ["cuda", "rocm"]:
        found = platforms[name]
        devices = [
            f"{each['name']}, {each['memory_bytes'] / 2**30:.1f} GiB"
            for each in found["devices"]
            if not each["error"]
        ]
        if devices:
            is_standin = "FERRY_STANDIN" in os.environ or devices[0].startswith("Stand-in")
            return Gpu(name, found["driver"], devices, is_standin and name != "host")
        reasons += [
            f"{name}: {each['error']}" for each in (found, *found["devices"]) if each["error"]
        ]
    raise NoDevice("\n".join(["there is no GPU", *reasons]))


def find_plugin(platform_name: str) -> str | None:
    """The PJRT plugin that came with JAX, the newest if there are several."""
    pattern = f"jax_plugins/xla_{platform_name}*/xla_{platform_name}_plugin.so"
    found = [path for folder in sys.path for path in Path(folder).glob(pattern)]
    return str(max(found, key=lambda path: path.parent.name)) if found else None


def find_sanitizer() -> str | None:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which("compute-sanitizer") or shutil.which(f"{toolkit}/bin/compute-sanitizer")


def _ask(*command: str) -> str | None:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None


def describe() -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    relevant = re.compile(r"jax|numpy|ml.dtypes|torch|cupy|nvidia|rocm", re.IGNORECASE)
    packages = {each.name: each.version for each in importlib.metadata.distributions()}
    link = "--query-gpu=name,driver_version,pcie.link.gen.max,pcie.link.width.max"
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "kernel": platform.release(),
        "libc": " ".join(platform.libc_ver()),
        "python": platform.python_version(),
        "packages": {name: packages[name] for name in sorted(packages) if relevant.match(name)},
        "nvidia_smi": _ask("nvidia-smi", link, "--format=csv"),
        "rocm_smi": _ask("rocm-smi", "--showproductname", "--showdriverversion"),
    }
