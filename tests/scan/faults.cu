// Kernels that a scan might misread. Those named racy_ or hoisted_ deserve that warning, and the others none.
#include <cuda/atomic>
#define KERNEL extern "C" __global__ void

// A queue whose doorbell is rung under a lock, beside the counters that are raised and waited on.
struct Queue { unsigned long long reserved, ready; int lock; unsigned doorbell; };
KERNEL unlock_beside_counter(Queue* queues, const int* routes) {
  Queue* queue = queues + routes[blockIdx.x];
  const unsigned long long mine = atomicAdd(&queue->reserved, 1);
  while (*(volatile unsigned long long*)&queue->ready != mine) {}
  atomicAdd(&queue->ready, 1);
  queue = queues + ((volatile const int*)routes)[blockIdx.x];
  while (atomicCAS(&queue->lock, 0, 1) != 0) {}
  queue->doorbell += mine;
  __threadfence();
  *(volatile int*)&queue->lock = 0;
}

// Readers count themselves in the word that a writer takes whole, and gives back with a store.
KERNEL unlock_of_counted_word(int* word, int* out) {
  if (blockIdx.x % 2) {
    for (int seen = 0; atomicCAS(word, seen, seen + 1) != seen;) seen = max(*(volatile int*)word, 0);
    out[blockIdx.x] = out[0];
    atomicSub(word, 1);
  }
  while (atomicCAS(word, 0, -1) != 0) {}
  out[0]++;
  *(volatile int*)word = 0;
}

struct Communicator { unsigned* flags; unsigned* abort; };
static __device__ unsigned peek(unsigned* word) { return cuda::atomic_ref<unsigned>(*word).load(cuda::memory_order_relaxed); }
KERNEL abort_through_pointer(const Communicator* communicator, unsigned epoch, int* out) {
  unsigned* flag = communicator->flags + threadIdx.x;
  for (int spins = 0; int(peek(flag) - epoch) < 0;) {
    if (++spins < 10000) continue;
    spins = 0;
    if (communicator->abort && peek(communicator->abort)) break;
  }
  *out = 1;
}

#if __CUDA_ARCH__ >= 900
// Each phase of the mbarrier brings the next tile, in shared memory.
KERNEL tile_scheduler(int tiles) {
  __shared__ unsigned long long full, empty;
  __shared__ volatile int tile;
  for (int phase = 0;; phase ^= 1) {
    asm volatile("{.reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L;}"
                 ::"r"(unsigned(__cvta_generic_to_shared(&full))), "r"(phase) : "memory");
    const int next = tile;
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(unsigned(__cvta_generic_to_shared(&empty))) : "memory");
    if (next >= tiles) return;
  }
}
#endif

KERNEL hoisted_with_heartbeat(const int* __restrict__ flag, volatile int* out) {
  while (*flag == 0) *out = 0;
  *out = 1;
}

KERNEL hoisted_with_back_off(const int* flag, int* out) {
  const int seen = *flag;
  for (unsigned pause = 8; seen != 1; pause = min(2 * pause, 256)) __nanosleep(pause);
  *out = 1;
}

KERNEL works_for_ever_if_told(const int* is_server, volatile int* mailbox) {
  if (*is_server) for (;;) mailbox[1] = mailbox[0];
}

KERNEL hoisted_with_sleep(int* counters, int parties, int* out) {
  atomicAdd(counters + 1, 1);
  const int seen = counters[blockIdx.y];
  while (seen < parties) __nanosleep(100);
  *out = 1;
}

// It parks on purpose, for a debugger.
KERNEL parks_on_a_parameter(int should_park, int* out) {
  if (should_park) for (;;) __nanosleep(1000);
  *out = 1;
}

KERNEL racy_flag_cleared_by_one_cta(volatile int* go, int* out) {
  if (threadIdx.x != 0) return;
  while (*go == 0) {}
  out[blockIdx.x] = 1;
  if (blockIdx.x == 0) *go = 0;
}

KERNEL racy_flag_of_a_row(volatile int* go, int epoch, int* out) {
  if (threadIdx.x == 0) while (go[blockIdx.y] != epoch) {}
  __syncthreads();
  out[blockIdx.x] = 1;
  if (threadIdx.x == 0) go[blockIdx.y] = 0;
}

KERNEL racy_flag_cleared_by_one_thread(volatile int* go, int* out) {
  while (go[blockIdx.x] != 1) {}
  out[threadIdx.x] = 1;
  if (threadIdx.x == 0) go[blockIdx.x] = 0;
}

KERNEL flag_cleared_after_syncthreads(volatile int* go, int* out) {
  while (go[blockIdx.x] != 1) {}
  __syncthreads();
  if (threadIdx.x == 0) go[blockIdx.x] = 0;
}

KERNEL flag_of_each_cta(volatile int* go, int* out) {
  if (threadIdx.x != 0) return;
  while (go[blockIdx.x] == 0) {}
  go[blockIdx.x] = 0;
}

KERNEL flag_of_the_only_waiter(volatile int* go, int* out) {
  out[blockIdx.x] = 1;
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  while (*go == 0) {}
  *go = 0;
}

KERNEL flag_cleared_by_the_last(volatile int* go, unsigned* passed, int* out) {
  if (threadIdx.x != 0) return;
  while (*go == 0) {}
  out[blockIdx.x] = 1;
  if (atomicAdd(passed, 1) == gridDim.x - 1) *go = 0;
}

KERNEL flag_cleared_once_acknowledged(volatile int* go, volatile int* passed) {
  if (threadIdx.x != 0) return;
  while (*go == 0) {}
  passed[blockIdx.x] = 1;
  if (blockIdx.x != 0) return;
  for (int other = 1; other < gridDim.x; other++) while (passed[other] == 0) {}
  *go = 0;
}

KERNEL turn_passed_on(volatile int* turn, int* out) {
  if (threadIdx.x != 0) return;
  while (*turn != blockIdx.x) {}
  *out += 1;
  *turn = blockIdx.x + 1 == gridDim.x ? 0 : blockIdx.x + 1;
}
