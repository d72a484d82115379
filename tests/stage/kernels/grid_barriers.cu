// Barriers across a whole grid, and kernels that depend on another grid.
#include "batch.cuh"

INLINE void counting_barrier(unsigned* arrived, unsigned goal) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(arrived, 1u);
    while (*(volatile unsigned*)arrived < goal) {}
  }
  __syncthreads();
}

// A CTA takes part in as many sweeps as its tile is long, so a short tile leaves early.
__global__ void jacobi_sweeps(Batch batch, unsigned* arrived, int work) {
  int sweeps = tile_length(batch);
#pragma unroll 1
  for (int sweep = 1; sweep <= sweeps; sweep++) {
    publish(batch, checksum(batch.in, blockIdx.x == 1 && sweep == 2 ? work : 1));
    counting_barrier(arrived, sweep * gridDim.x);
  }
}

struct SenseBarrier {
  unsigned count;
  volatile int sense;
};

__global__ void sense_reversing(Batch batch, SenseBarrier* barrier, int sense) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) {
    if (atomicAdd(&barrier->count, 1u) == gridDim.x - 1) {
      barrier->count = 0;
      __threadfence();
      barrier->sense = sense;
    } else {
      while (barrier->sense != sense) {}
    }
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void persistent(Batch batch, unsigned* arrived) {
  int sum = compute(batch);
  counting_barrier(arrived, gridDim.x);
  publish(batch, sum);
}

// Keeps enough values alive across the barrier for registers to limit occupancy.
__global__ void __launch_bounds__(256) persistent_accumulators(Batch batch, unsigned* arrived) {
  int held[136];
#pragma unroll
  for (int i = 0; i < 136; i++) held[i] = ((const volatile int*)batch.in)[i];
  counting_barrier(arrived, gridDim.x);
#pragma unroll
  for (int i = 0; i < 136; i++) ((volatile int*)batch.out)[threadIdx.x] = held[i];
}

__global__ void persistent_staging(Batch batch, unsigned* arrived) {
  extern __shared__ int staging[];
  staging[threadIdx.x] = compute(batch);
  counting_barrier(arrived, gridDim.x);
  publish(batch, staging[threadIdx.x ^ 1]);
}

// The first CTA gathers; the others never wait, so they make room for those not yet started.
__global__ void gather_partials(Batch batch, int* arrived) {
  publish(batch, compute(batch));
  __syncthreads();
  if (threadIdx.x != 0) return;
  add_release(arrived, 1);
  if (blockIdx.x != 0) return;
  while (load_acquire(arrived) != (int)gridDim.x) {}
  batch.out[0] += batch.out[blockDim.x];
}

__global__ void exact_count(Batch batch, int* workspace) {
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    add_release(workspace, 1);
    while (load_acquire(workspace) != (int)gridDim.x) {}
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void produce_then_signal(Batch batch, unsigned* arrived, volatile int* ready, int step) {
  if (tile_length(batch) == 0) return;
  publish(batch, compute(batch));
  counting_barrier(arrived, gridDim.x);
  if (threadIdx.x == 0) {
    __threadfence_system();
    *ready = step;
  }
}

__global__ void consume_when_ready(Batch batch, const volatile int* ready, int step) {
  if (threadIdx.x == 0)
    while (*ready < step) __nanosleep(100);
  __syncthreads();
  publish(batch, compute(batch));
}
