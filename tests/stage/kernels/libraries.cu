// Waits that come from NVIDIA's own headers. These are slow to compile, so they have a file to themselves.
#include <cooperative_groups.h>

#include <cuda/atomic>

#include "batch.cuh"

__global__ void atomic_ref_barrier(Batch batch, unsigned* counters) {
  int sum = compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) {
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> arrived(counters[blockIdx.y]);
    arrived.fetch_add(1, cuda::memory_order_release);
    while (arrived.load(cuda::memory_order_acquire) < gridDim.x) {}
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void cooperative_sync(Batch batch) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  cooperative_groups::this_grid().sync();
  publish(batch, sum);
}
