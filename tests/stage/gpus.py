"""The GPU that each architecture's cores claim to come from."""

from dataclasses import dataclass

KIB = 1024


@dataclass(frozen=True)
class Gpu:
    sm: int
    name: str
    chip: str
    sms: int
    warps_per_sm: int
    ctas_per_sm: int
    shared_per_sm: int
    driver: int

    @property
    def reserved_shared(self):
        return KIB if self.sm >= 80 else 0

    @property
    def shared_start(self):
        """From sm_90 on, the reserved bytes come first and count in a kernel's own size."""
        return KIB if self.sm >= 90 else 0

    @property
    def reports_pc_past_barrier(self):
        """Half of the architectures stage each PC that a warp blocked at BAR might report."""
        return self.sm in (80, 90, 120)


GPUS = {
    gpu.sm: gpu
    for gpu in [
        Gpu(75, "Tesla T4", "TU104GL-A", 40, 32, 16, 64 * KIB, 535),
        Gpu(80, "NVIDIA A100-SXM4-80GB", "GA100GL-A", 108, 64, 32, 164 * KIB, 550),
        Gpu(86, "NVIDIA A10", "GA102GL-A", 72, 48, 16, 100 * KIB, 580),
        Gpu(89, "NVIDIA RTX 5000 Ada Generation", "AD103GL-A", 76, 48, 24, 100 * KIB, 550),
        Gpu(90, "NVIDIA H100 80GB HBM3", "GH100GL-A", 132, 64, 32, 228 * KIB, 580),
        Gpu(100, "NVIDIA B200", "GB100GL-A", 148, 64, 32, 228 * KIB, 580),
        Gpu(120, "NVIDIA GeForce RTX 5090", "GB202-A", 170, 48, 24, 100 * KIB, 580),
    ]
}
