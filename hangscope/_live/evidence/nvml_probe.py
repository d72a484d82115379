"""The script that gpus.py runs: nvml_probe.py SAMPLES SECONDS.

It prints a JSON line before each NVML call and after each step, so what it learnt survives a call that hangs.
"""

import json
import math
import signal
import sys
import time
from typing import Any

import pynvml

_SAMPLE_SECONDS = 0.2
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_UNREMARKABLE = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def _send(**report: object) -> None:
    sys.stdout.write(json.dumps(report) + "\n")
    sys.stdout.flush()


def _call(function: str, *arguments: object) -> Any:
    _send(call=function)
    return getattr(pynvml, function)(*arguments)


class _Device:
    def __init__(self, index: int) -> None:
        unknown = ("name", "uuid", "serial", "pci_address", "compute_capability", "memory_total", "memory_used")
        self.fields: dict[str, Any] = {
            "index": index,
            **dict.fromkeys((*unknown, "power_limit_watts", "processes", "ecc", "row_remap")),
            "samples": [],
            "errors": [],
        }
        self._handle = self._try("nvmlDeviceGetHandleByIndex", index)

    def _try(self, function: str, *arguments: object) -> Any:
        try:
            return _call(function, *arguments)
        except pynvml.NVMLError as error:
            if error.value not in _UNREMARKABLE and str(error) not in self.fields["errors"]:
                self.fields["errors"].append(str(error))
            return None
        except pynvml.NVMLLibraryMismatchError:  # an older driver lacks this one call
            return None

    def _get(self, what: str, *arguments: object) -> Any:
        return None if self._handle is None else self._try(f"nvmlDeviceGet{what}", self._handle, *arguments)

    def identify(self) -> None:
        self.fields |= {"name": self._get("Name"), "uuid": self._get("UUID"), "serial": self._get("Serial")}
        if (pci := self._get("PciInfo")) is not None:
            self.fields["pci_address"] = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
        if capability := self._get("CudaComputeCapability"):
            self.fields["compute_capability"] = "{}.{}".format(*capability)

    def list_processes(self) -> None:
        processes = self._get("ComputeRunningProcesses")
        if processes is not None:
            self.fields["processes"] = [{"pid": each.pid, "memory_used": each.usedGpuMemory} for each in processes]

    def sample(self) -> None:
        rates = self._get("UtilizationRates")
        self.fields["samples"].append(
            {
                "utilization": None if rates is None else rates.gpu,
                "memory_utilization": None if rates is None else rates.memory,
                "power_watts": _watts(self._get("PowerUsage")),
            }
        )

    def read_health(self) -> None:
        self.fields["power_limit_watts"] = _watts(self._get("EnforcedPowerLimit"))
        if (memory := self._get("MemoryInfo")) is not None:
            self.fields |= {"memory_total": memory.total, "memory_used": memory.used}
        if mode := self._get("EccMode"):
            kinds = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
            corrected, uncorrected = (self._get("TotalEccErrors", kind, pynvml.NVML_VOLATILE_ECC) for kind in kinds)
            self.fields["ecc"] = {"enabled": bool(mode[0]), "corrected": corrected, "uncorrected": uncorrected}
        if rows := self._get("RemappedRows"):
            correctable, uncorrectable, pending, failed = rows
            self.fields["row_remap"] = {
                "correctable": correctable,
                "uncorrectable": uncorrectable,
                "pending": bool(pending),
                "failed": bool(failed),
            }


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else round(milliwatts / 1000, 1)


def _probe(samples: int) -> None:
    _call("nvmlInit")
    cuda = _call("nvmlSystemGetCudaDriverVersion")
    versions = {
        "driver_version": _call("nvmlSystemGetDriverVersion"),
        "cuda_version": f"{cuda // 1000}.{cuda % 1000 // 10}",
    }
    devices = [_Device(index) for index in range(_call("nvmlDeviceGetCount"))]
    # Each step covers every GPU before the next begins, so that a hang costs the least important facts.
    steps = [_Device.identify, _Device.list_processes, _Device.sample, _Device.read_health]
    for number, step in enumerate(steps + [_Device.sample] * (samples - 1)):
        if number >= len(steps):
            time.sleep(_SAMPLE_SECONDS)
        for device in devices:
            step(device)
            _send(state=versions | {"devices": [each.fields for each in devices]})


if __name__ == "__main__":
    # Ends this process even if its parent is killed first.
    signal.alarm(math.ceil(float(sys.argv[2])) + 1)
    try:
        _probe(int(sys.argv[1]))
    except pynvml.NVMLError as error:
        _send(failure=f"{'no NVIDIA driver' if error.value in _NO_DRIVER else 'NVML failed'}: {error}")
