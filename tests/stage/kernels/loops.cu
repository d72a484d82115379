// Loops that resemble a wait and are none, a loop that never ends, and faults.
#include "batch.cuh"

__global__ void sum_volatile(Batch batch, const volatile int* samples, int count) {
  int sum = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += samples[i];
  publish(batch, sum);
}

__global__ void sample_one_word(Batch batch, const volatile int* sensor, int count) {
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < count; i++) sum += *sensor;
  publish(batch, sum);
}

__global__ void find_terminator(Batch batch, const volatile int* text) {
  int length = 0;
  while (text[length] != -1) length++;
  publish(batch, length);
}

__global__ void poll_some_times(Batch batch, const int* flag, int attempts) {
  int seen = 0;
#pragma unroll 1
  while (attempts-- > 0 && (seen = load_acquire(flag)) != 1) __nanosleep(20);
  publish(batch, seen);
}

__global__ void poll_until_deadline(Batch batch, const volatile int* flag, long long cycles) {
  const long long start = clock64();
  while (*flag != 1)
    if (clock64() - start > cycles) return;
  publish(batch, 1);
}

__global__ void mix_wide(Batch batch, unsigned long long* state) {
  unsigned long long seen = *(volatile unsigned long long*)state;
  while (true) {
    unsigned long long found = atomicCAS(state, seen, seen * 6364136223846793005ull + threadIdx.x + 1);
    if (found == seen) break;
    seen = found;
  }
}

__global__ void steal_tiles(Batch batch, int* next, int tiles) {
  __shared__ int mine;
  while (true) {
    if (threadIdx.x == 0) mine = atomicAdd(next, 1);
    __syncthreads();
    int tile = mine;
    __syncthreads();
    if (tile >= tiles) break;
    batch.out[tile & 255] = checksum(batch.in, 1);
  }
}

__global__ void steal_items(Batch batch, unsigned* next, unsigned items) {
  for (unsigned item; (item = atomicAdd(next, 1u)) < items;) batch.out[item & 255] = item;
}

// The stride is the tile's length, so an empty tile never gets anywhere.
__global__ void stride_by_length(Batch batch, int end) {
  int stride = tile_length(batch), sum = 0;
#pragma unroll 1
  for (int i = 0; i < end; i += stride) sum = sum * 3 + i;
  publish(batch, sum);
}

// The flag is not volatile, so the compiler reads it once.
__global__ void hoisted_poll(Batch batch, const int* __restrict__ flags) {
  while (flags[blockIdx.x] == 0) ((volatile int*)batch.out)[threadIdx.x] = 0;
  publish(batch, compute(batch));
}

__global__ void scatter(Batch batch, const int* destinations) {
  batch.out[(long long)destinations[blockIdx.x] * 64 + threadIdx.x] = compute(batch);
}

__global__ void checked_then_meet(Batch batch, int* arrived) {
  if (tile_length(batch) == 0) __trap();
  int sum = compute(batch);
  if (threadIdx.x == 0) {
    add_release(arrived, 1);
    while (load_acquire(arrived) < (int)gridDim.x) {}
  }
  __syncthreads();
  publish(batch, sum);
}
