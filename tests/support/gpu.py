"""Stand-ins for GPUs: NVML with two of them, the files of the amdgpu driver, and the programs of a Mac."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

import psutil


class StandIn:
    def __init__(self, folder):
        self._file = folder / "temperature"
        self.env = {
            "PYTHONPATH": str(Path(__file__).with_name("nvml")),
            "STAND_IN_TEMPERATURE": str(self._file),
        }
        self.set(60)

    def set(self, celsius):
        self._file.with_suffix(".new").write_text(str(celsius))
        self._file.with_suffix(".new").replace(self._file)


MACHINES = str(Path(__file__).with_name("machines"))
CARD = {
    "vendor": "0x1002",
    "device": "0x744c",
    "gpu_busy_percent": 97,
    "mem_info_vram_used": 2 << 30,
    "mem_info_vram_total": 8 << 30,
    "mem_info_gtt_used": 40 << 30,
    "mem_info_gtt_total": 64 << 30,
    "power/runtime_status": "active",
    "hwmon/hwmon3/temp1_input": 61_500,
    "hwmon/hwmon3/power1_average": 250_000_000,
}
APU = CARD | {
    "hwmon/hwmon3/in1_label": "vddnb",
    "hwmon/hwmon3/power1_average": "",
    "hwmon/hwmon3/power1_input": 9 * 10**7,
}
IOREG = """+-o AGXAcceleratorG16X  <class AGXAcceleratorG16X, id 0x1000004aa, registered, matched, active>
    {
      "PerformanceStatistics" = {"In use system memory (driver)"=0,"Device Utilization %"=88,\
"In use system memory"=4294967296}
      "model" = "Apple M4 Max"
    }
"""
MACMON = {"temp": {"gpu_temp_avg": 71.5}, "gpu_power": 30.0, "all_power": 45.0, "gpu_active_ratio": 0.9}


def write_card(folder, name, files):
    for file, value in files.items():
        path = folder / name / "device" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    return folder / name / "device"


class Mac:
    """Its `ioreg` and `macmon` are shell scripts. A test may give its own, or None for no such program."""

    def __init__(self, folder, **scripts):
        self._folder = folder / "bin"
        self._folder.mkdir()
        self.env = {"PATH": f"{self._folder}{os.pathsep}{os.environ['PATH']}", "STAND_IN_MAC": str(folder)}
        self.set(MACMON)
        line = shlex.quote(str(self._folder / "line"))
        usual = {
            "ioreg": f"printf %s {shlex.quote(IOREG)}",
            "macmon": f'[ "$1" = pipe ] && while cat {line}; do sleep 0.2; done',
        }
        for name, script in (usual | scripts).items():
            if script:
                (self._folder / name).write_text(f"#!/bin/sh\n{script}\n")
                (self._folder / name).chmod(0o700)

    def set(self, record):
        (self._folder / "new").write_text(json.dumps(record) + "\n")
        (self._folder / "new").replace(self._folder / "line")

    def processes(self):
        """Those that were started with its environment, and still run."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STAND_IN_MAC") == self.env["STAND_IN_MAC"]:
                    found.append(process)
        return found
