"""The environment variables whose values are known to be harmless. A bundle withholds all others."""

import re

from hangscope._report.redact_secrets import SECRET_WORD

_SWITCH = re.compile(r"|-?\d{1,2}|[ynm]|true|false|on|off|yes|no|none|auto", re.IGNORECASE)
_NUMBER = r"-?\d{1,15}(?:\.\d{1,6})?[KMGkmg]?|0x[0-9a-fA-F]{1,16}"
_WORDS = r"[\w ,;:.=+^/-]{1,400}"
_PATHS = r"[/~.:][\w/~.:+@ -]*|[\w.+:-]+\.so[\d.]*"
_SHAPE_OF_NAME = {
    r"(?:LOCAL_|NODE_|GROUP_)?(?:RANK|WORLD_SIZE)|\w+_(?:SIZE|BUFFSIZE|BYTES|MB|TIMEOUT|SEC|SECONDS|S|MS|MILSEC|THRESHOLD"
    r"|N?THREADS|N?CHANNELS|CTAS|CONNECTIONS|CNT|COUNT|LIMIT|INTERVAL|PERCENTAGE|PORT|TOKENS|CHUNKSIZE)"
    r"|NCCL_IB_TC": _NUMBER,
    r"(?:CUDA|CUDNN|CUBLAS|NCCL|TRT|TENSORRT|PYTORCH|NVIDIA_DRIVER)_VERSION": r"\d[\w.+-]{0,30}",
    r"CUDA_(?:VISIBLE_DEVICES|DEVICE_ORDER|MODULE_(?:DATA_)?LOADING|COREDUMP_GENERATION_FLAGS)|CUBLAS_WORKSPACE_CONFIG"
    r"|NVIDIA_(?:VISIBLE_DEVICES|DRIVER_CAPABILITIES)|NVSHMEM_(?:DEBUG|BOOTSTRAP|REMOTE_TRANSPORT|HCA_LIST)"
    r"|NCCL_(?:DEBUG|DEBUG_SUBSYS|ALGO|PROTO|NET|NET_PLUGIN|IB_HCA|IB_ADDR_FAMILY|SOCKET_IFNAME|SOCKET_FAMILY|P2P_LEVEL"
    r"|NET_GDR_LEVEL|LAUNCH_MODE)|PYTORCH_(?:CUDA_)?ALLOC_CONF|TORCH_(?:CUDA_ARCH_LIST|DISTRIBUTED_DEBUG|CPP_LOG_LEVEL|LOGS)"
    r"|VLLM_(?:ATTENTION_BACKEND|ALL2ALL_BACKEND|WORKER_MULTIPROC_METHOD|LOGGING_LEVEL|TARGET_DEVICE)"
    r"|XLA_PYTHON_CLIENT_(?:ALLOCATOR|MEM_FRACTION)|JAX_PLATFORMS|TF_GPU_(?:ALLOCATOR|THREAD_MODE)": _WORDS,
    r"LD_(?:PRELOAD|LIBRARY_PATH)|CUDA_(?:HOME|PATH)": _PATHS,
}


def is_harmless(name: str, value: str) -> bool:
    """Both must be as expected: a familiar name may hold anything."""
    if re.search(SECRET_WORD, name, re.IGNORECASE):
        return value in ("", "0", "1")
    return bool(_SWITCH.fullmatch(value)) or any(
        re.fullmatch(names, name) and re.fullmatch(shape, value) for names, shape in _SHAPE_OF_NAME.items()
    )
