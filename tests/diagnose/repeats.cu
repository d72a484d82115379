// Loops and waits that only a run, or a bound on an index, tells from healthy ones.
using u64 = unsigned long long;
#define PEEK(x) (*(volatile int*)&(x))

extern "C" __global__ void insert(int* table, unsigned mask) {
  const int key = 1000 + threadIdx.x;
  unsigned slot = key * 2654435761u >> 8 & mask, probes = 0;
  while (atomicCAS(table + slot, 0, key) != 0) slot = slot + 1 & mask, probes++;
  atomicMax(table + mask + 1, probes);
}

extern "C" __global__ void look_up(const int* table, unsigned mask, int* found) {
  unsigned slot = threadIdx.x & mask;
#pragma unroll 1
  while (table[slot] != 0 && table[slot] != -7) slot = slot + 1 & mask;
  found[threadIdx.x] = slot;
}

template <class Index, class Limit>
__device__ __forceinline__ void sum_up(const int* in, int* out, Limit limit) {
  int sum = 0;
#pragma unroll 1
  for (Index i = 0; i < limit; i = Index(i + 1u)) sum = sum * 3 + in[i & 255];
  out[threadIdx.x] = sum;
}
extern "C" __global__ void index_8(const int* in, int* out, u64 limit) { sum_up<unsigned char>(in, out, int(limit)); }
extern "C" __global__ void index_16(const int* in, int* out, u64 limit) { sum_up<unsigned short>(in, out, int(limit)); }
extern "C" __global__ void index_15(const int* in, int* out, u64 limit) { sum_up<short>(in, out, int(limit)); }
extern "C" __global__ void index_32(const int* in, int* out, u64 limit) { sum_up<unsigned>(in, out, limit); }

extern "C" __global__ void step_by_two(const int* in, int* out, u64 limit) {
  int sum = 0;
#pragma unroll 1
  for (unsigned i = 0; i != unsigned(limit); i += 2) sum = sum * 3 + in[i & 255];
  out[threadIdx.x] = sum;
}

// Three counters take turns, and each round clears the one after next. CTA 1 makes `short_rounds`.
extern "C" __global__ void rotate(int* counters, int rounds, int short_rounds) {
#pragma unroll 1
  for (int round = 0; round < (blockIdx.x == 1 ? short_rounds : rounds); round++) {
    if (threadIdx.x == 0) {
      if (blockIdx.x == 0) PEEK(counters[(round + 1) % 3]) = 0;
      atomicAdd(counters + round % 3, 1);
      while (PEEK(counters[round % 3]) != gridDim.x) {}
    }
    __syncthreads();
  }
}

// The last arrival clears the count and starts the next generation.
extern "C" __global__ void generations(int* state, int rounds, int short_rounds) {
#pragma unroll 1
  for (int round = 0; round < (blockIdx.x == 1 ? short_rounds : rounds); round++) {
    if (threadIdx.x == 0) {
      const int generation = PEEK(state[1]);
      if (atomicAdd(state, 1) == gridDim.x - 1) {
        PEEK(state[0]) = 0;
        __threadfence();
        atomicAdd(state + 1, 1);
      }
      while (PEEK(state[1]) == generation) {}
    }
    __syncthreads();
  }
}

// The flag is read under a lock, which each turn takes and gives back. CTA 1 sets it if its input is odd.
extern "C" __global__ void wait_under_lock(int* state, const int* in) {
  if (threadIdx.x) return;
  if (blockIdx.x == 1) {
    if (in[blockIdx.x] & 1) PEEK(state[1]) = 1;
    return;
  }
  for (int ready = 0; !ready;) {
    while (atomicCAS(state, 0, 1) != 0) {}
    ready = PEEK(state[1]);
    atomicExch(state, 0);
  }
}

// CTA 1 works for a while and then leaves, with or without a signal.
extern "C" __global__ void late_signal(int* flag, const int* in, int turns) {
  if (threadIdx.x) return;
  if (blockIdx.x == 0) {
    while (PEEK(*flag) != 1) {}
    return;
  }
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < turns; i++) sum += in[i & 255];
  if (sum & 1) PEEK(*flag) = 1;
}

// Row 0 lacks an arrival, while the last CTA, which has no part in that, works on.
extern "C" __global__ void stuck_beside_work(int* counter, int* out, int turns) {
  if (threadIdx.x || blockIdx.x == 1) return;
  if (blockIdx.x == 0) {
    atomicAdd(counter, 1);
    while (PEEK(*counter) != 2) {}
    return;
  }
#pragma unroll 1
  for (int i = 0; i < turns; i++) PEEK(out[i & 31]) = i;
}

extern "C" __global__ void own_flags(const int* flags, int step) {
  while (PEEK(flags[blockIdx.x * blockDim.x + threadIdx.x]) != step) {}
}

// A barrier that CTA 1 never reaches. The count of tries is a lane's own, and ends the wait through a vote.
extern "C" __global__ void gives_up_by_vote(int* counter, int tries) {
  if (blockIdx.x == 1) return;
  if (threadIdx.x == 0) atomicAdd(counter, 1);
  for (int tried = 0;;) {
    if (threadIdx.x == 31) tried++;
    if (__any_sync(~0u, tried > tries || PEEK(*counter) >= gridDim.x)) break;
  }
}

// The helper reaches the counter by a negative index, once the host has let it.
extern "C" __global__ void helped_from_behind(int* counter, int* later, int index) {
  if (threadIdx.x) return;
  if (blockIdx.x == 0) {
    while (PEEK(*counter) != 1) {}
    return;
  }
  while (PEEK(later[8]) == 0) {}
  atomicAdd(later + index, 1);
}

// atomicInc brings the counter back to zero with the last arrival, which CTA 1 never makes.
extern "C" __global__ void wraps_to_zero(unsigned* counter) {
  if (threadIdx.x || blockIdx.x == 1) return;
  atomicInc(counter, gridDim.x - 1);
  while (PEEK(*counter) != 0) {}
}

extern "C" __global__ void switched_off(int* flag, int quits) {
  if (threadIdx.x) return;
  if (blockIdx.x != 0) {
    while (PEEK(*flag) != 1) {}
    return;
  }
  if (!quits) PEEK(*flag) = 1;
}

#if __CUDA_ARCH__ >= 900
// The arrival and the wait have the same operands. The thread that arrives waits for the host first.
extern "C" __global__ void arrives_after_host(int* flag) {
  __shared__ u64 barrier;
  const unsigned at = __cvta_generic_to_shared(&barrier);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at) : "memory");
  __syncthreads();
  if (threadIdx.x < 32)
    asm volatile("{.reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L;}" ::"r"(at) : "memory");
  if (threadIdx.x != 32) return;
  while (PEEK(*flag) == 0) {}
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at) : "memory");
}
#endif

// Warp 1 makes one turn fewer than warp 0, and then waits at another barrier.
extern "C" __global__ void uneven_turns(int* out, int turns) {
#pragma unroll 1
  for (int turn = threadIdx.x / 32; turn < turns; turn++) {
    PEEK(out[threadIdx.x]) = turn;
    __syncthreads();
  }
  asm volatile("bar.sync 1, 64;" ::: "memory");
}
