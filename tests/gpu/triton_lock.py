import triton
import triton.language as tl


@triton.jit
def forgetful_lock(lock, out):
    """The program that wins the lock first leaves without unlocking it."""
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.atomic_add(out, 1) > 0:
        tl.atomic_xchg(lock, 0)
