// Arrival counters in global memory, in the spellings that libraries use.
#include "batch.cuh"

using u64 = unsigned long long;

INLINE u64 load_acquire(const u64* from) {
  u64 value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
}

// The last CTA of the grid clears every row's counter, with nothing to order that before the arrivals.
__global__ void layer_norm_wide(Batch batch, u64* arrived) {
  if (tile_index() == gridDim.x * gridDim.y - 1 && threadIdx.x < gridDim.y) arrived[threadIdx.x] = 0;
  int sum = compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(&arrived[blockIdx.y], 1ull);
    while (load_acquire(&arrived[blockIdx.y]) < gridDim.x) {}
  }
  __syncthreads();
  publish(batch, sum);
}

// The counter is never reset: the host passes the total that this launch must bring it to.
__global__ void running_total(Batch batch, u64* total, u64 goal) {
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    atomicAdd(total, 1ull);
    while (atomicAdd(total, 0ull) != goal) {}
  }
  __syncthreads();
  publish(batch, sum);
}

struct alignas(128) CacheLine {
  unsigned generation;
  unsigned arrived;
};

__global__ void softmax_padded(Batch batch, CacheLine* rows) {
  int sum = compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) {
    volatile unsigned* arrived = &rows[blockIdx.y].arrived;
    __threadfence();
    atomicInc(&rows[blockIdx.y].arrived, 0xffffffffu);
    for (unsigned pause = 8; *arrived < gridDim.x; pause = min(pause * 2, 256u)) __nanosleep(pause);
  }
  __syncthreads();
  publish(batch, sum);
}

__device__ __noinline__ void wait_at_least(const int* counter, int target) {
  while (load_acquire(counter) < target) __nanosleep(40);
}

__device__ __noinline__ void meet(int* counter, int parties) {
  add_release(counter, 1);
  wait_at_least(counter, parties);
  __threadfence();
}

// Each group's first CTA initialises the group's counter inside the kernel.
__global__ void top_k_init(Batch batch, int* state, int stride) {
  int* counter = state + blockIdx.y * stride;
  if (blockIdx.x == 0 && threadIdx.x == 0) *counter = 0;
  int sum = compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) meet(counter, gridDim.x);
  __syncthreads();
  publish(batch, sum);
}

// Each group's first CTA tidies up for the next launch while its peers may still be polling.
__global__ void top_k_tidy(Batch batch, int* state) {
  int* counter = &state[4 * blockIdx.y + 1];
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    add_release(counter, 1);
#pragma unroll 1
    while (true)
      if (load_acquire(counter) >= (int)gridDim.x) break;
  }
  __syncthreads();
  publish(batch, sum);
  if (blockIdx.x == 0 && threadIdx.x == 0) store_release(counter, 0);
}

// Every thread arrives, which the compiler turns into one addition for each warp.
__global__ void every_thread_arrives(Batch batch, int* arrived) {
  int sum = compute(batch);
  atomicAdd(arrived, 1);
  if (threadIdx.x == 0)
    while (atomicOr(arrived, 0) < (int)(gridDim.x * blockDim.x)) {}
  __syncthreads();
  publish(batch, sum);
}

__global__ void rows_done(Batch batch, unsigned* done, unsigned rows_each) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) {
    unsigned* mine = done + blockIdx.z;
    atomicAdd(mine, rows_each);
    while (*(volatile unsigned*)mine != rows_each * gridDim.x) {}
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void wrapping_epoch(Batch batch, unsigned* ticks, unsigned start) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    const unsigned goal = start + gridDim.x;
    atomicAdd(ticks, 1u);
    while ((int)(*(volatile unsigned*)ticks - goal) < 0) {}
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void count_down(Batch batch, int* remaining) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    atomicSub(remaining, 1);
    while (load_acquire(remaining) > 0) {}
  }
  __syncthreads();
  publish(batch, sum);
}

// The host sets the counter to minus the number of CTAs.
__global__ void repay_debt(Batch batch, int* balance) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    atomicAdd(balance, 1);
    while (*(volatile int*)balance < 0) {}
  }
  __syncthreads();
  publish(batch, sum);
}

// As cuBLAS does: slice z waits for the z slices before it, and only then counts itself.
__global__ void wait_then_count(Batch batch, int* finished) {
  int* counter = finished + blockIdx.x;
  if (threadIdx.x == 0)
    while (load_acquire(counter) < (int)blockIdx.z) {}
  __syncthreads();
  batch.out[blockIdx.x * blockDim.x + threadIdx.x] += compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) add_release(counter, 1);
}
