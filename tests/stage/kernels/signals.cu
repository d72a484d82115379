// Signals that come by a roundabout way, from another grid or from outside, or not before a timeout.
#include <cuda/atomic>
#include "work.cuh"

DEV int acquire(const int* from) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}
DEV void release(int* to, int value) { asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(to), "r"(value) : "memory"); }

// Workers serve their mailboxes until CTA 0 shuts them down, which it forgets when it has nothing to merge.
struct Pool { volatile int shutdown, mailbox[15]; };
__global__ void worker_pool(Work w, Pool* pool) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) {
    for (int worker = 1; worker < gridDim.x; worker++) pool->mailbox[worker] = worker;
    if (w.len[0] == 0) return;
    emit(w, grind(w, 0));
    pool->shutdown = 1;
    return;
  }
  while (true) {
    if (const int job = pool->mailbox[blockIdx.x]) {
      emit(w, grind(w, job));
      pool->mailbox[blockIdx.x] = 0;
    } else if (pool->shutdown) {
      return;
    }
  }
}

// A failed producer raises `failed` in place of `ready`. Waiters look at that only now and then.
__global__ void factorize(Work w, int* ready, int* failed, int pivot) {
  if (blockIdx.x == 0) {
    if (w.len[0] == 0) return;
    emit(w, grind(w, 0));
    if (threadIdx.x == 0) release(pivot ? ready : failed, 1);
    return;
  }
  for (unsigned spins = 1; !acquire(ready); spins++)
    if (spins % 16 == 0 && acquire(failed)) return;
  emit(w, w.out[threadIdx.x]);
}

// A task graph: each task counts down its successors' inputs, through a table of pointers.
struct Task { int* successors[2]; };
__global__ void run_tasks(Work w, const Task* tasks, int* inputs_missing) {
  if (threadIdx.x == 0) while (acquire(inputs_missing + blockIdx.x) > 0) __nanosleep(32);
  __syncthreads();
  if (w.len[blockIdx.x] == 0) return;
  emit(w, grind(w, blockIdx.x));
  __syncthreads();
  if (threadIdx.x < 2)
    if (int* successor = tasks[blockIdx.x].successors[threadIdx.x]) atomicSub(successor, 1);
}

// Both ends of a channel run the same code, and a role picks which word each watches and which it writes.
struct Channel { int sent, pad[31], acknowledged; };
__global__ void ping_pong(Work w, Channel* channel, const int* is_sender, int messages) {
  if (threadIdx.x != 0) return;
  const bool sends = is_sender[blockIdx.x];
  int* mine = sends ? &channel->sent : &channel->acknowledged;
  const int* theirs = sends ? &channel->acknowledged : &channel->sent;
  for (int message = 1; message <= messages; message++) {
    while (acquire(theirs) < message - sends) {}
    emit(w, grind(w, blockIdx.x));
    release(mine, message);
  }
}

// An interpreter's instructions are called through pointers, and only one of them signals.
using Operation = void (*)(int*, int*, int);
static __device__ __noinline__ void store_only(int* out, int*, int value) { *out = value; }
static __device__ __noinline__ void store_and_notify(int* out, int* done, int value) {
  *out = value;
  __threadfence();
  atomicAdd(done, 1);
}
__global__ void interpret(Work w, int* done, const int* opcodes) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x == gridDim.x - 1) {
    while (acquire(done) < gridDim.x - 1) {}
    emit(w, w.out[0] + w.out[1]);
    return;
  }
  Operation volatile operations[] = {store_only, store_and_notify};
  const int value = grind(w, blockIdx.x);
  operations[opcodes[blockIdx.x]](w.out + blockIdx.x, done, value);
}

// A persistent kernel takes requests from the host, through mapped memory.
struct Doorbell { volatile int request, reply; };
__global__ void serve_host(Work w, Doorbell* bell) {
  __shared__ int request;
  for (int served = 0;; served++) {
    if (threadIdx.x == 0) {
      while (bell->request == served) {}
      request = bell->request;
    }
    __syncthreads();
    if (request < 0) return;
    emit(w, grind(w, 0));
    __syncthreads();
    if (threadIdx.x == 0) { __threadfence_system(); bell->reply = served + 1; }
  }
}

// Every GPU adds to one counter that they all map.
__global__ void meet_gpus(Work w, int* arrivals, int expected) {
  emit(w, grind(w, blockIdx.x));
  __syncthreads();
  if (threadIdx.x == 0) {
    cuda::atomic_ref<int, cuda::thread_scope_system> count(*arrivals);
    count.fetch_add(1, cuda::memory_order_acq_rel);
    while (count.load(cuda::memory_order_acquire) < expected) {}
  }
  __syncthreads();
}

// A global ring of four. The consumer stops at an empty item, and the producer does not.
struct Ring { volatile int head, tail, items[4]; };
DEV void produce(const Work& w, Ring* ring, int items) {
  for (int item = 0; item < items; item++) {
    while (item - ring->tail >= 4) {}
    ring->items[item % 4] = w.len[item];
    __threadfence();
    ring->head = item + 1;
  }
}
DEV void consume(const Work& w, Ring* ring, int items) {
  for (int item = 0; item < items; item++) {
    while (ring->head <= item) {}
    const int length = ring->items[item % 4];
    if (length == 0) return;
    w.out[item] = grind(w.in, length);
    ring->tail = item + 1;
  }
}
__global__ void stream_items(Work w, Ring* ring, int items) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0) produce(w, ring, items);
  else consume(w, ring, items);
}

// Two kernels on two streams, each of which needs a result of the other.
__global__ void solve_fluid(Work w, int* flags, int waits_first) {
  if (threadIdx.x != 0) return;
  if (waits_first) while (!acquire(flags + 32)) {}
  emit(w, grind(w, 0));
  release(flags, 1);
  while (!acquire(flags + 32)) {}
}
__global__ void solve_solid(Work w, int* flags) {
  if (threadIdx.x == 0) while (!acquire(flags)) __nanosleep(500);
  __syncthreads();
  emit(w, grind(w, 1));
  if (threadIdx.x == 0) release(flags + 32, 1);
}

// Launches on several streams add to one histogram under its lock.
__global__ void merge_histogram(Work w, int* mutex) {
  if (threadIdx.x == 0) while (atomicExch(mutex, 1)) {}
  __syncthreads();
  if (w.len[blockIdx.x] == 0) return;
  w.out[threadIdx.x] += grind(w, blockIdx.x);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(mutex, 0);
}

DEV unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
DEV bool lead(const Work& w, int* ready) {
  if (blockIdx.x != 0) return false;
  if (w.len[0] != 0) {
    emit(w, grind(w, 0));
    if (threadIdx.x == 0) release(ready, 1);
  }
  return true;
}

// Traps after half an hour.
__global__ void wait_or_trap(Work w, int* ready, unsigned seconds) {
  if (lead(w, ready)) return;
  const unsigned long long deadline = nanoseconds() + seconds * 1000000000ull;
  while (!acquire(ready))
    if (nanoseconds() > deadline) __trap();
  emit(w, w.out[threadIdx.x]);
}

DEV bool try_wait(const int* ready, int tries) {
#pragma unroll 1
  while (tries--)
    if (acquire(ready)) return true;
  return false;
}

// Each attempt is bounded, and the attempts are not.
__global__ void wait_with_retries(Work w, int* ready, int tries) {
  if (lead(w, ready)) return;
  int timeouts = 0;
  while (!try_wait(ready, tries)) timeouts++, __nanosleep(1000);
  emit(w, w.out[threadIdx.x] + timeouts);
}

// After the timeout, a CTA computes the value for itself.
__global__ void wait_or_recompute(Work w, int* ready, int tries) {
  if (lead(w, ready)) return;
  emit(w, try_wait(ready, tries) ? w.out[threadIdx.x] : grind(w, blockIdx.x));
}
