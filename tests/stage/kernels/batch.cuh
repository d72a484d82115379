// The stand-in for real work that the kernels share.
#pragma once

// A length of 0 is an empty tile, which some kernels skip; a large one makes a straggler.
struct Batch {
  const int* in;
  int* out;
  const int* lengths;
};

#define INLINE static __device__ __forceinline__

INLINE unsigned tile_index() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }

INLINE int tile_length(const Batch& batch) { return batch.lengths[tile_index()]; }

INLINE int checksum(const int* in, int length) {
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < length; i++) sum += in[(i ^ threadIdx.x) & 255];
  return sum;
}

INLINE int compute(const Batch& batch) { return checksum(batch.in, tile_length(batch)); }

INLINE void publish(const Batch& batch, int value) { batch.out[tile_index() * blockDim.x + threadIdx.x] = value; }

INLINE int load_acquire(const int* from) {
  int value;
  asm volatile("ld.global.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

INLINE void store_release(int* to, int value) {
  asm volatile("st.global.release.gpu.b32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

INLINE void add_release(int* to, int value) {
  asm volatile("fence.acq_rel.gpu; red.relaxed.gpu.global.add.s32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}
