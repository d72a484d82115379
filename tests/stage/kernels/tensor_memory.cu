// The traps and the spin loop that the compiler itself puts around tcgen05.alloc and dealloc. Needs sm_100a.
#include "batch.cuh"

// An empty tile frees columns that it never allocated.
__global__ void free_columns(Batch batch, unsigned columns) {
  asm volatile("griddepcontrol.launch_dependents;");
  publish(batch, compute(batch));
  if (tile_length(batch) == 0 && threadIdx.x < 32)
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" ::"r"(columns) : "memory");
}

__global__ void next_layer(Batch batch) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  publish(batch, batch.out[0]);
}

// Both CTAs of a pair must allocate, and one with an empty tile does not.
__global__ void __cluster_dims__(2, 1, 1) allocate_as_pair(Batch batch) {
  __shared__ unsigned columns;
  if (tile_length(batch) != 0 && threadIdx.x < 32)
    asm volatile("tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%0], 32;"
                 ::"r"((unsigned)__cvta_generic_to_shared(&columns)) : "memory");
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  publish(batch, columns);
}
