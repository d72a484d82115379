// Waits as different authors spell them, and loops that only resemble one. test_matcher.py has the right answers.
#include <cassert>
#include <cstdio>

using u64 = unsigned long long;
#define KERNEL extern "C" __global__ void

static __device__ __forceinline__ int acquire(const int* from) {
  int value;
  asm volatile("ld.global.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

KERNEL byte_flag(volatile bool* flags) { while (!flags[blockIdx.x]) {} }
KERNEL short_counter(volatile unsigned short* counter, int goal) { while (*counter < goal) {} }
KERNEL signed_wide(volatile long long* counter, long long goal) { while (*counter <= goal) __nanosleep(8); }
KERNEL one_bit(volatile unsigned* word) { while (!(*word & 4)) {} }
KERNEL upper_half(volatile u64* word, unsigned epoch) { while (*word >> 32 != epoch) {} }
KERNEL float_flag(volatile float* word) { while (*word < 1.0f) {} }
KERNEL by_cas(int* word, int goal) { while (atomicCAS(word, goal, goal) != goal) {} }
KERNEL by_failing_cas(int* word, int goal) { while (atomicCAS(word, -1, -1) < goal) {} }
KERNEL by_max(int* word, int goal) { while (atomicMax(word, 0) < goal) {} }
KERNEL by_min(unsigned* word) { while (atomicMin(word, ~0u) != 7) {} }
KERNEL take_and_reset(int* word, int goal) { while (atomicCAS(word, goal, 0) != goal) {} }
KERNEL consume_flag(int* word) { while (atomicExch(word, 0) == 0) {} }
KERNEL bit_lock(unsigned* word) { while (atomicOr(word, 1) & 1) {} }
KERNEL divided_index(volatile int* flags, int width) { while (flags[blockIdx.x / width] != 3) {} }
KERNEL chosen_pointer(volatile int* even, volatile int* odd) { while (*(blockIdx.x & 1 ? odd : even) != 3) {} }
KERNEL both_words(volatile int* words, int goal) { while (words[0] != goal || words[1] != goal) {} }
KERNEL head_and_tail(volatile unsigned* ends) { while (ends[0] == ends[1]) {} }

KERNEL fenced_plain_load(int* word, int goal) { while (*word != goal) __threadfence(); }

__device__ volatile int module_flag;
KERNEL module_variable(int goal) { while (module_flag != goal) {} }

KERNEL doubling_back_off(int* word, int goal) {
  for (unsigned pause = 32; acquire(word) != goal; pause = pause < 4096 ? pause * 2 : pause) __nanosleep(pause);
}

KERNEL busy_back_off(int* word, int goal) {
  while (acquire(word) != goal)
    for (long long start = clock64(); clock64() - start < 100;) {}
}

KERNEL counts_its_turns(volatile int* word, int* turns) {
  int count = 0;
  while (*word != 2) count++;
  *turns = count;
}

KERNEL reports_progress(volatile int* word, volatile int* heartbeat) {
  for (int turn = 0; *word != 2; turn++) *heartbeat = turn;
}

KERNEL complains(volatile int* word) {
  for (u64 turn = 1; *word != 2; turn++)
    if (turn % (1 << 20) == 0) printf("waiting\n");
}

KERNEL traps_in_the_end(volatile int* word) {
  for (int turn = 0; *word != 2; turn++)
    if (turn > 100000000) __trap();
}

KERNEL asserts_in_the_end(volatile int* word) {
  for (int turn = 0; *word != 2; turn++) assert(turn < 100000000);
}

// As NCCL does: the abort flag is read now and then, and remembered.
KERNEL sticky_abort(volatile int* word, volatile int* abort, int goal, int* state) {
  int flags = *state, spins = 0;
  while (*word < goal) {
    if (flags & 1) break;
    if (++spins < 10000) continue;
    spins = 0;
    if (*abort) flags |= 1;
  }
  *state = flags;
}

KERNEL done_flag(volatile int* word, int* out, int goal) {
  bool done = false;
  while (!done) {
    int seen = *word;
    if (seen >= goal) {
      out[threadIdx.x] = seen;
      done = true;
    }
  }
}

KERNEL lock_with_work_inside(int* mutex, volatile int* total) {
  for (bool done = false; !done;)
    if (atomicCAS(mutex, 0, 1) == 0) {
      *total += 1;
      __threadfence();
      atomicExch(mutex, 0);
      done = true;
    }
}

KERNEL test_then_take(int* mutex) {
  do
    while (*(volatile int*)mutex != 0) {}
  while (atomicExch(mutex, 1) != 0);
}

KERNEL shared_lock(int* out) {
  __shared__ int mutex;
  mutex = 0;
  __syncthreads();
  while (atomicCAS(&mutex, 0, 1) != 0) {}
  ++*out;
  atomicExch(&mutex, 0);
}

KERNEL each_peer_in_turn(volatile int* flags, int peers, int step) {
#pragma unroll 1
  for (int peer = 0; peer < peers; peer++)
    while (flags[peer] < step) {}
}

KERNEL all_peers_each_turn(volatile int* flags, int peers, int step) {
  for (bool ready = false; !ready;) {
    ready = true;
#pragma unroll 1
    for (int peer = 0; peer < peers; peer++) ready &= flags[peer] == step;
  }
}

KERNEL sum_of_peers(volatile int* flags, int goal) { while (flags[0] + flags[32] < goal) {} }

KERNEL lane_zero_tells(int* word, int goal) {
  int seen = 0;
  do {
    if (threadIdx.x % 32 == 0) seen = acquire(word);
    seen = __shfl_sync(~0u, seen, 0);
  } while (seen < goal);
}

KERNEL whole_warp_ready(volatile int* flags, int step) { while (__ballot_sync(~0u, flags[threadIdx.x] == step) != ~0u) {} }
KERNEL whole_block_ready(volatile int* flags, int step) { while (__syncthreads_count(flags[threadIdx.x] == step) < blockDim.x) {} }

KERNEL flags_beside_data(const uint4* line, unsigned flag, unsigned* out) {
  uint4 got;
  do asm volatile("ld.volatile.global.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w) : "l"(line));
  while (got.y != flag || got.w != flag);
  *out = got.x + got.z;
}

KERNEL changes_from_first(volatile unsigned* generation) {
  unsigned first = *generation;
  while (*generation == first) {}
}

KERNEL takes_a_permit(int* permits) {
  for (int seen; (seen = *(volatile int*)permits) == 0 || atomicCAS(permits, seen, seen - 1) != seen;) {}
}

struct Workspace {
  int rank;
  int* flags[8];
};
KERNEL array_in_parameters(Workspace workspace, int step) { while (acquire(workspace.flags[workspace.rank]) != step) {} }

__device__ __noinline__ bool is_ready(const int* word, int goal) { return acquire(word) >= goal; }
KERNEL poll_in_callee(int* word, int goal) { while (!is_ready(word, goal)) {} }

__device__ __noinline__ void await(const int* word, int goal) { while (acquire(word) != goal) {} }
KERNEL calls_twice(int* first, int* second) {
  await(first, 1);
  await(second, 2);
}

// No waits from here on.

KERNEL float_max(int* word, float mine) {
  int old = *word, assumed;
  do {
    assumed = old;
    old = atomicCAS(word, assumed, __float_as_int(fmaxf(mine, __int_as_float(assumed))));
  } while (old != assumed);
}

KERNEL reloading_retry(int* word, int mine) {
  for (int seen; (seen = *(volatile int*)word, atomicCAS(word, seen, seen * mine)) != seen;) {}
}

KERNEL raise_if_larger(int* word, int mine) {
  for (int seen = *(volatile int*)word; seen < mine; seen = *(volatile int*)word) atomicCAS(word, seen, mine);
}

KERNEL shared_double_sum(double* out) {
  __shared__ double total;
  atomicAdd(&total, out[threadIdx.x]);
  __syncthreads();
  *out = total;
}

KERNEL hash_insert(int* table, int key, unsigned mask) {
  for (unsigned slot = key & mask; atomicCAS(table + slot, 0, key) != 0;) slot = slot + 1 & mask;
}

KERNEL find_root(volatile int* parents, int* out) {
  int node = threadIdx.x;
  while (parents[node] != node) node = parents[node];
  *out = node;
}

KERNEL binary_search(const volatile int* sorted, int key, int high, int* out) {
  int low = 0;
  while (low < high) {
    int middle = (low + high) / 2;
    if (sorted[middle] < key) low = middle + 1; else high = middle;
  }
  *out = low;
}

KERNEL volatile_bound(const volatile int* count, int* out) {
  for (int i = 0; i < *count; i++) out[i] = i;
}

KERNEL shared_bound(int* out) {
  __shared__ int count;
  count = *out;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) atomicAdd(out + i, 1);
}

KERNEL until_stable(int* labels) {
  __shared__ int changed;
  do {
    __syncthreads();
    changed = 0;
    __syncthreads();
    if (labels[threadIdx.x] > labels[threadIdx.x + 1]) labels[threadIdx.x]--, changed = 1;
    __syncthreads();
  } while (changed);
}

KERNEL drains_a_counter(int* left, int* out) { while (*(volatile int*)left > 0) out[atomicSub(left, 1)] = 1; }

KERNEL counted_wide(volatile int* word, u64 tries, int* out) {
  for (u64 turn = 0; turn < tries; turn++)
    if (*word == 1) return;
  *out = 0;
}

KERNEL cancellable_work(volatile int* cancel, int* out, int count) {
  for (int i = threadIdx.x; i < count && !*cancel; i += blockDim.x) out[i] = i;
}

KERNEL cancellable_halving(volatile int* cancel, int* out, unsigned size) {
  for (; size > 1 && !*cancel; size /= 2) out[size] = 0;
}

KERNEL cancellable_stealing(volatile int* cancel, int* next, int* out, int count) {
  for (int item; !*cancel && (item = atomicAdd(next, 1)) < count;) out[item] = item;
}
