"""The GPU libraries that a process has loaded, and their versions."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from hangscope._live.evidence.procfs import mapped_files, read_text

_GPU_LIBRARY = re.compile(
    r"lib(?P<name>(?:cuda|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cutensor|cupti|nccl|nvshmem|nvinfer"
    r"|nvonnxparser|nvrtc|nvJitLink|nvidia-|tensorrt|torch_cuda|triton)[\w-]*?)"
    # auditwheel puts a hash in the names of the libraries that it copies.
    r"(?:-[0-9a-f]{8})?\.so(?:\.(?P<version>[\d.]+))?"
)
_PACKAGE_FILE = re.compile(r"(?P<site>.*/(?:site|dist)-packages)/(?P<file>.+)")
_GPU_PACKAGE = re.compile(r"(?P<name>\w*(?:nvidia|torch|tensorrt|triton)\w*)-(?P<version>.+)\.dist-info")
_DELETED = " (deleted)"


def loaded_libraries(pid: int) -> list[dict[str, Any]]:
    libraries = []
    records: dict[str, dict[tuple[str, str], str]] = {}
    for mapping in mapped_files(pid):
        path = mapping.removesuffix(_DELETED)
        found = _GPU_LIBRARY.fullmatch(PurePosixPath(path).name)
        if found is None:
            continue
        package, version = None, found["version"]
        # A wheel's file names carry only the major version. Once replaced, the wheel on disk is another version.
        if path == mapping and (packaged := _PACKAGE_FILE.fullmatch(path)):
            site = packaged["site"]
            if site not in records:
                records[site] = _package_records(Path(f"/proc/{pid}/root{site}"))
            owners = (owner for owner, files in records[site].items() if f"\n{packaged['file']}," in files)
            package, version = next(owners, (package, version))
        libraries.append(
            {"name": found["name"], "version": version, "path": path, "package": package, "deleted": path != mapping}
        )
    return sorted(libraries, key=lambda library: str(library["name"]))


def _package_records(site: Path) -> dict[tuple[str, str], str]:
    """Each GPU package's list of files, by its name and version."""
    records = {}
    for directory in site.glob("*.dist-info"):
        if found := _GPU_PACKAGE.fullmatch(directory.name):
            with suppress(OSError):
                records[found["name"].replace("_", "-"), found["version"]] = "\n" + read_text(directory / "RECORD")
    return records
