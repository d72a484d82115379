"""The variables that a process was started with."""

import re

from hangscope._errors import HangscopeError
from hangscope._live.evidence.procfs import read_text

_ALLOWED = re.compile(
    r"(?:CUDA|CUBLAS|CUBLASLT|CUDNN|CUFILE|CUTLASS|CUPY|NCCL|NVSHMEM|NVIDIA|NVTE|TRT|TRTLLM|TENSORRT|TORCH"
    r"|TORCHINDUCTOR|PYTORCH|TRITON|XLA|JAX|VLLM|SGLANG|FLASHINFER|NUMBA)_\w+"
    # Terraform uses TF_ too, and keeps secrets there.
    r"|TF_(?:CUDNN|CUBLAS|GPU|XLA|FORCE|ENABLE|USE|DETERMINISTIC)_\w+"
    r"|(?:LOCAL_)?(?:RANK|WORLD_SIZE)|OMP_NUM_THREADS|LD_PRELOAD|LD_LIBRARY_PATH"
)
_SECRET = re.compile(r"TOKEN(?!S|IZER)|SECRET|PASS(?:WORD|WD|PHRASE)|CREDENTIAL|AUTH|(?:_|API)KEYS?(?:_|$)|://[^/]*@")
_WITHHELD = "<withheld>"


def read_environment(pid: int) -> dict[str, str] | None:
    """None means unknown: the process is gone, is another user's, or has overwritten its variables."""
    try:
        return _parse(pid)
    except OSError:
        return None


def allowed_environment(pid: int) -> dict[str, str]:
    variables = _parse(pid)
    if variables is None:
        raise HangscopeError("the process has overwritten its environment, as setproctitle does, or has exited")
    return {
        name: _WITHHELD if _SECRET.search(f"{name}_ {value if '://' in value else ''}") else value
        for name, value in sorted(variables.items())
        if _ALLOWED.fullmatch(name)
    }


def _parse(pid: int) -> dict[str, str] | None:
    block = read_text(f"/proc/{pid}/environ")
    if not block:
        return {} if read_text(f"/proc/{pid}/cmdline") else None
    entries = [entry.partition("=") for entry in block.removesuffix("\0").split("\0")]
    # A title leaves padding or its own tail here, and whatever survives is only a part.
    if not all(equals for _, equals, _ in entries):
        return None
    return {name: value for name, _, value in entries}
