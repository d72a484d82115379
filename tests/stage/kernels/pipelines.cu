// mbarriers, clusters and dependent launches.
#include <cstdint>

#include "batch.cuh"

INLINE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

INLINE void init(uint64_t* barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}

INLINE uint64_t arrive(uint64_t* barrier) {
  uint64_t token;
  asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(token) : "r"(shared_address(barrier)) : "memory");
  return token;
}

// The form that sm_80 has: arrive, then test the token.
__global__ void arrive_and_test(Batch batch) {
  __shared__ uint64_t barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  int sum = 0;
  if (threadIdx.x >= 32) {
    if (tile_length(batch) == 0) return;
    sum = compute(batch);
  }
  uint64_t token = arrive(&barrier);
  for (int done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(shared_address(&barrier)), "l"(token)
                 : "memory");
  publish(batch, sum);
}

#if __CUDA_ARCH__ >= 900
INLINE void wait(uint64_t* barrier, int parity) {
  asm volatile(
      "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE; bra AGAIN; DONE: }"
      ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

INLINE void arrive_at_rank(uint64_t* barrier, uint32_t rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
      ::"r"(shared_address(barrier)), "r"(rank) : "memory");
}

INLINE uint32_t cluster_rank() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory"); }

// The producer announces `announced` bytes and copies 256.
__global__ void bulk_load(Batch batch, int announced) {
  __shared__ alignas(128) int tile[64];
  __shared__ uint64_t full;
  if (threadIdx.x == 0) init(&full, 1);
  __syncthreads();
  if (threadIdx.x < 32) {
    publish(batch, compute(batch));
    if (threadIdx.x != 0) return;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&full)), "r"(announced)
                 : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
                 ::"r"(shared_address(tile)), "l"(batch.in), "r"(shared_address(&full)) : "memory");
  } else {
    wait(&full, 0);
    publish(batch, tile[threadIdx.x & 63]);
  }
}

// One barrier serves two buffers, so the producer can finish two phases before the consumer looks.
__global__ void one_barrier_two_buffers(Batch batch) {
  __shared__ uint64_t full;
  if (threadIdx.x == 0) init(&full, 1);
  __syncthreads();
#pragma unroll 1
  for (int buffer = 0; buffer < 2; buffer++) {
    if (threadIdx.x < 32) {
      if (threadIdx.x == 0) arrive(&full);
    } else {
      publish(batch, compute(batch));
      wait(&full, buffer);
    }
  }
}

// A ring of two stages with full and empty barriers. The consumer takes `extra` tiles more than were produced.
__global__ void ring(Batch batch, int tiles, int extra) {
  __shared__ uint64_t full[2], empty[2];
  if (threadIdx.x < 2) {
    init(&full[threadIdx.x], 1);
    init(&empty[threadIdx.x], 32);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      wait(&empty[tile & 1], (tile >> 1 & 1) ^ 1);
      arrive(&full[tile & 1]);
    }
  } else if (threadIdx.x >= 32) {
#pragma unroll 1
    for (int tile = 0; tile < tiles + extra; tile++) {
      wait(&full[tile & 1], tile >> 1 & 1);
      publish(batch, compute(batch));
      arrive(&empty[tile & 1]);
    }
  }
}

// Each step needs an arrival from both CTAs of a pair, whose tiles may differ in length.
__global__ void __cluster_dims__(2, 1, 1) paired_steps(Batch batch, int work, volatile int* done) {
  __shared__ uint64_t stepped;
  if (threadIdx.x == 0) init(&stepped, 2);
  cluster_sync();
  int steps = tile_length(batch);
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    publish(batch, checksum(batch.in, blockIdx.x == 1 && step == 0 ? work : 1));
    if (threadIdx.x < 2) arrive_at_rank(&stepped, threadIdx.x);
    wait(&stepped, step & 1);
    __syncthreads();
  }
  cluster_sync();
  if (threadIdx.x == 0) done[blockIdx.x] = 1;
}

__global__ void await_tile(Batch batch, const volatile int* done) {
  if (threadIdx.x == 0)
    while (*done != 1) {}
  __syncthreads();
  publish(batch, 1);
}

// In an empty tile the second warp takes a CTA barrier that the first warp skips.
__global__ void __cluster_dims__(2, 1, 1) cluster_epilogue(Batch batch) {
  int sum = compute(batch);
  if (tile_length(batch) == 0 && threadIdx.x >= 32) asm volatile("bar.sync 1, 64;" ::: "memory");
  cluster_sync();
  publish(batch, sum + cluster_rank());
}

__device__ __noinline__ void reject_empty_tile() { __trap(); }

__global__ void primary(Batch batch) {
  asm volatile("griddepcontrol.launch_dependents;");
  publish(batch, compute(batch));
  if (tile_length(batch) == 0) reject_empty_tile();
}

__global__ void dependent(Batch batch) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  publish(batch, batch.out[0]);
}
#endif
