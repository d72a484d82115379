// Barriers within a CTA or a warp.
#include "batch.cuh"

template <int id, int threads>
INLINE void barrier_sync() {
  asm volatile("bar.sync %0, %1;" ::"n"(id), "n"(threads) : "memory");
}

template <int id, int threads>
INLINE void barrier_arrive() {
  asm volatile("bar.arrive %0, %1;" ::"n"(id), "n"(threads) : "memory");
}

// Eight math warps arrive once for each tile, and four IO warps sync. Nothing holds the math warps back,
// so their second arrival can complete the barrier without the IO warps.
__global__ void math_and_io(Batch batch, int tiles, int io_work) {
  if (threadIdx.x < 256) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      publish(batch, compute(batch));
      barrier_arrive<1, 384>();
    }
  } else {
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      int loaded = checksum(batch.in, io_work);
      barrier_sync<1, 384>();
      publish(batch, loaded);
    }
  }
}

// The barrier's id and count are run-time values.
__global__ void counted_barrier(Batch batch, int id, int threads, int last_warp_work) {
  int sum = checksum(batch.in, threadIdx.x + 32 >= blockDim.x ? last_warp_work : 1);
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
  publish(batch, sum);
}

// The producer signals "full" and awaits "empty"; the consumer of an empty tile forgets to signal "empty".
__global__ void ping_pong(Batch batch) {
  __shared__ int slot[32];
  if (threadIdx.x < 32) {
    slot[threadIdx.x] = batch.in[threadIdx.x];
    barrier_arrive<2, 64>();
    barrier_sync<3, 64>();
    slot[threadIdx.x] = 0;
    barrier_arrive<4, 64>();
  } else {
    barrier_sync<2, 64>();
    publish(batch, slot[threadIdx.x - 32] + compute(batch));
    if (tile_length(batch) != 0) barrier_arrive<3, 64>();
    barrier_sync<4, 64>();
  }
}

// In an empty tile half of a warp takes a shuffle that names the whole warp, and the other half goes on.
__global__ void split_warp(Batch batch) {
  int sum = compute(batch);
  if (tile_length(batch) != 0 || threadIdx.x % 32 < 16) sum += __shfl_xor_sync(~0u, sum, 1);
  publish(batch, sum);
  __syncthreads();
  batch.out[0] = sum;
}

__global__ void two_warp_syncs(Batch batch, unsigned low_mask, unsigned high_mask) {
  int sum = threadIdx.x;
  if (threadIdx.x % 32 < 16) {
    sum = __shfl_down_sync(low_mask, sum, 1);
  } else {
    sum = __ballot_sync(high_mask, compute(batch) > 7);
  }
  publish(batch, sum);
}

// Lane 0 waits for a flag that lane 1 sets only after a warp sync which includes lane 0.
__global__ void sibling_flag(Batch batch, volatile int* flags) {
  if (threadIdx.x == 0)
    while (flags[blockIdx.x] != 1) {}
  __syncwarp();
  if (threadIdx.x == 1) flags[blockIdx.x] = 1;
  publish(batch, 0);
}

__global__ void shared_flag(Batch batch) {
  __shared__ volatile int ready;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x < 32) {
    if (tile_length(batch) == 0) return;
    publish(batch, compute(batch));
    if (threadIdx.x == 0) ready = 1;
  } else {
    while (ready != 1) {}
    publish(batch, 1);
  }
}
