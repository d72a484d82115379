// Warps with roles, which meet at named barriers and mbarriers.
#include "work.cuh"

DEV void bar_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
DEV void bar_arrive(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

// A loader and a math warp hand one buffer back and forth. The math warp skips an empty tile, barriers and all.
enum { FULL = 1, FREE = 2 };
__global__ void hand_over_tiles(Work w, int tiles) {
  __shared__ int buffer[32];
  const int lane = threadIdx.x % 32;
  unsigned sum = 0;
  for (int tile = 0; tile < tiles; tile++) {
    if (threadIdx.x < 32) {
      bar_sync(FREE, 64);
      buffer[lane] = w.in[tile * 32 + lane];
      bar_arrive(FULL, 64);
    } else if (w.len[tile] != 0) {
      bar_arrive(FREE, 64);
      bar_sync(FULL, 64);
      sum += buffer[lane] + grind(w, tile);
    }
  }
  emit(w, sum);
}

// Two softmax warps tell the epilogue warp that they are done. A masked one says so early, and then again.
__global__ void attend(Work w) {
  const int warp = threadIdx.x / 32;
  unsigned value = 0;
  if (warp == 2) {
    value = grind(w, warp);
    bar_sync(5, 96);
  } else {
    const bool is_masked = w.len[warp] == 0;
    if (is_masked) bar_arrive(5, 96);
    value = grind(w, warp);
    bar_arrive(5, 96);
  }
  emit(w, value);
}

// The epilogue's barrier has a count from the host, and the loader warp never joins it.
__global__ void reduce_epilogue(Work w, int threads) {
  __shared__ unsigned partial[128];
  if (threadIdx.x >= 32) {
    partial[threadIdx.x] = grind(w, threadIdx.x / 32);
    bar_sync(1, threads);
    emit(w, partial[threadIdx.x] + partial[32 + threadIdx.x % 32]);
  }
  __syncthreads();
}

#if __CUDA_ARCH__ >= 900
DEV unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
DEV void mbarrier_init(uint64_t* barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count));
}
DEV void mbarrier_arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
DEV void mbarrier_wait(uint64_t* barrier, int parity) {
  unsigned is_done;
  do {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(is_done) : "r"(shared_address(barrier)), "r"(parity) : "memory");
  } while (!is_done);
}

// Three stages. The consumer stops at the end of its sequence, and the producer loads every page.
__global__ void decode_pages(Work w, int pages) {
  __shared__ uint64_t loaded[3], released[3];
  __shared__ int stages[3][32];
  if (threadIdx.x < 3) mbarrier_init(loaded + threadIdx.x, 32), mbarrier_init(released + threadIdx.x, 32);
  __syncthreads();
  const bool is_producer = threadIdx.x < 32;
  int stage = 0, phase = is_producer;
  unsigned sum = 0;
#pragma unroll 1
  for (int page = 0; page < pages; page++) {
    if (is_producer) {
      mbarrier_wait(released + stage, phase);
      stages[stage][threadIdx.x] = w.in[page * 32 + threadIdx.x];
      mbarrier_arrive(loaded + stage);
    } else {
      if (w.len[page] == 0) break;
      mbarrier_wait(loaded + stage, phase);
      sum += stages[stage][threadIdx.x - 32] + grind(w, page);
      mbarrier_arrive(released + stage);
    }
    if (++stage == 3) stage = 0, phase ^= 1;
  }
  emit(w, sum);
}
#endif
