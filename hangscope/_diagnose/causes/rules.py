"""The rules, in the order in which they are tried. The last for words, and the last for threads, always fit."""

from hangscope._diagnose.causes import (
    abandoned_lock,
    allocation_stall,
    barrier_mismatch,
    endless_loop,
    external_wait,
    fault,
    lost_increment,
    mbarrier_stall,
    missing_arrival,
    missing_signal,
    not_resident,
    overshoot,
    unexplained_wait,
    warp_divergence,
)

RULES = (
    fault.RULE,
    allocation_stall.RULE,
    endless_loop.RULE,
    mbarrier_stall.RULE,
    lost_increment.RULE,
    overshoot.RULE,
    unexplained_wait.RULE,
    abandoned_lock.RULE,
    missing_arrival.RULE,
    warp_divergence.RULE,
    not_resident.RULE,
    missing_signal.RULE,
    external_wait.RULE,
    barrier_mismatch.RULE,
)
