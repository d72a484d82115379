// Kernels that store to their own counter. Those named racy_ can lose an increment or strand a waiter.
#define KERNEL extern "C" __global__ void

static __device__ void meet(unsigned* counter, unsigned goal) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(counter, 1);
    while (*(volatile unsigned*)counter < goal) {}
  }
  __syncthreads();
}

KERNEL racy_exchange(unsigned* counter) {
  if (blockIdx.x == 0 && threadIdx.x == 0) atomicExch(counter, 0);
  meet(counter, gridDim.x);
}

KERNEL racy_wide_clear(unsigned* counters, int quads) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < quads; i += gridDim.x * blockDim.x)
    ((uint4*)counters)[i] = make_uint4(0, 0, 0, 0);
  meet(counters + blockIdx.y, gridDim.x);
}

KERNEL racy_each_round(unsigned* counter, int rounds) {
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
    meet(counter, gridDim.x);
    if (blockIdx.x == 0 && threadIdx.x == 0) *counter = 0;
  }
}

KERNEL racy_last_to_arrive(unsigned* counter) {
  if (threadIdx.x != 0) return;
  unsigned ticket = atomicAdd(counter, 1);
  while (*(volatile unsigned*)counter < gridDim.x) {}
  if (ticket == gridDim.x - 1) *counter = 0;
}

KERNEL synced_after_clearing(unsigned* counters, unsigned* everyone) {
  if (blockIdx.x == 0 && threadIdx.x == 0) counters[blockIdx.y] = 0;
  meet(everyone, gridDim.x * gridDim.y);
  meet(counters + blockIdx.y, gridDim.x);
}

KERNEL last_to_leave(unsigned* counters) {
  meet(counters, gridDim.x);
  if (threadIdx.x == 0 && atomicAdd(counters + 1, 1) == gridDim.x - 1) counters[0] = counters[1] = 0;
}

KERNEL last_to_arrive_releases(unsigned* counter) {
  if (threadIdx.x != 0) return;
  if (atomicAdd(counter, 1) == gridDim.x - 1) *(volatile unsigned*)counter = 0;
  while (*(volatile unsigned*)counter != 0) {}
}

KERNEL only_waiter_resets(unsigned* counter) {
  if (threadIdx.x != 0) return;
  atomicAdd(counter, 1);
  if (blockIdx.x != 0) return;
  while (*(volatile unsigned*)counter < gridDim.x) {}
  *counter = 0;
}

KERNEL clears_its_neighbour_field(unsigned* fields) {
  fields[1] = 0;
  meet(fields, gridDim.x);
}

KERNEL clears_another_buffer(unsigned* counter, unsigned* out) {
  out[threadIdx.x] = 0;
  meet(counter, gridDim.x);
}
