"""What a library's design says of who writes the words that its kernels poll."""

from hangscope._diagnose.libraries.nccl_names import operation_of


def polls_only_outside_words(kernel_name: str) -> bool:
    """Whether every global word that the kernel waits for is written by a peer or the host, and never by itself."""
    operation = operation_of(kernel_name)
    return operation is not None and operation.algorithm != "symmetric"
