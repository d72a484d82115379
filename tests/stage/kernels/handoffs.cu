// One CTA hands over to another: semaphores, look-back, locks and flags from peer GPUs.
#include "batch.cuh"

// The serial split-K semaphore, whose loop has the CTA barrier inside it.
struct Semaphore {
  int* lock;
  bool fetches;
  int state;

  __device__ __forceinline__ void wait(int status) {
    while (__syncthreads_and(state != status))
      if (fetches) state = load_acquire(lock);
    __syncthreads();
  }

  __device__ __forceinline__ void release(int status) {
    __syncthreads();
    if (fetches) store_release(lock, status);
  }
};

__global__ void split_k_serial(Batch batch, int* locks) {
  if (tile_length(batch) == 0) return;
  Semaphore semaphore{locks + blockIdx.x, threadIdx.x == 0, -1};
  int sum = compute(batch);
  semaphore.wait(blockIdx.z);
  batch.out[blockIdx.x * blockDim.x + threadIdx.x] += sum;
  semaphore.release(blockIdx.z + 1 == gridDim.z ? 0 : blockIdx.z + 1);
}

// The last CTA of each row finishes the tile once its peers have added their partial sums.
__global__ void stream_k_fixup(Batch batch, int* flags) {
  int* flag = flags + blockIdx.y;
  if (blockIdx.x + 1 < gridDim.x) {
    if (tile_length(batch) == 0) return;
    publish(batch, compute(batch));
    __syncthreads();
    if (threadIdx.x == 0) add_release(flag, 1);
    return;
  }
  int seen = 0;
  do {
    if (threadIdx.x == 0) seen = load_acquire(flag);
  } while (!__syncthreads_or(seen == (int)gridDim.x - 1));
  publish(batch, compute(batch));
}

enum Status { INVALID, PARTIAL, INCLUSIVE };

// Decoupled look-back: each lane of the first warp reads one predecessor's status.
__global__ void scan_look_back(Batch batch, int* status) {
  if (tile_length(batch) == 0) return;
  int sum = compute(batch);
  if (threadIdx.x < 32) {
    if (threadIdx.x == 0) store_release(status + blockIdx.x, PARTIAL);
    int predecessor = (int)blockIdx.x - 1 - (int)threadIdx.x, seen;
    do seen = predecessor < 0 ? INCLUSIVE : ((volatile int*)status)[predecessor];
    while (__any_sync(~0u, seen == INVALID));
    sum += __popc(__ballot_sync(~0u, seen == PARTIAL));
    if (threadIdx.x == 0) store_release(status + blockIdx.x, INCLUSIVE);
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void cas_lock(Batch batch, int* mutexes) {
  if (threadIdx.x != 0) return;
  int* mutex = mutexes + (blockIdx.x & 1) * 32;
  while (atomicCAS(mutex, 0, 1) == 1) __nanosleep(64);
  if (tile_length(batch) == 0) return;
  batch.out[blockIdx.x & 1] += compute(batch);
  __threadfence();
  *(volatile int*)mutex = 0;
}

__global__ void exchange_lock(Batch batch, unsigned* mutex) {
  if (threadIdx.x == 0)
    while (atomicExch(mutex, 1u) != 0) {}
  __syncthreads();
  if (tile_length(batch) == 0) return;
  batch.out[threadIdx.x] += compute(batch);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(mutex, 0u);
}

// As Triton lowers a scalar lock: one thread tries, and shared memory tells the rest.
__global__ void broadcast_lock(Batch batch, int* mutex) {
  __shared__ int previous;
  int held;
  do {
    if (threadIdx.x == 0) previous = atomicCAS(mutex, 0, 1);
    __syncthreads();
    held = previous;
    __syncthreads();
  } while (held != 0);
  if (tile_length(batch) == 0) return;
  batch.out[threadIdx.x] += compute(batch);
  __syncthreads();
  if (threadIdx.x == 0) atomicExch(mutex, 0);
}

struct TicketLock {
  unsigned next;
  volatile unsigned serving;
};

__global__ void ticket_lock(Batch batch, TicketLock* lock) {
  if (threadIdx.x != 0) return;
  unsigned ticket = atomicAdd(&lock->next, 1u);
  while (lock->serving != ticket) {}
  if (tile_length(batch) == 0) return;
  batch.out[0] += compute(batch);
  __threadfence();
  lock->serving = ticket + 1;
}

// Neighbours take the same two locks in opposite orders.
__global__ void two_locks(Batch batch, int* mutexes) {
  if (threadIdx.x != 0) return;
  int *first = mutexes + (blockIdx.x & 1), *second = mutexes + (~blockIdx.x & 1);
  while (atomicCAS(first, 0, 1) != 0) {}
  while (atomicCAS(second, 0, 1) != 0) {}
  batch.out[0] += compute(batch);
  atomicExch(second, 0);
  atomicExch(first, 0);
}

struct Communicator {
  unsigned long long* const* inboxes;  // one for each rank, with a slot for each sender
  const volatile int* abort;
  int rank, ranks;
};

__global__ void exchange_steps(Batch batch, Communicator comm, unsigned long long step) {
  int sum = compute(batch);
  if (threadIdx.x < comm.ranks && threadIdx.x != comm.rank) {
    int row = blockIdx.x * comm.ranks;
    *(volatile unsigned long long*)(comm.inboxes[threadIdx.x] + row + comm.rank) = step;
    volatile unsigned long long* slot = comm.inboxes[comm.rank] + row + threadIdx.x;
    int spins = 0;
    while (*slot < step) {
      if (++spins == 1000000) {
        if (*comm.abort) break;
        spins = 0;
      }
    }
  }
  __syncthreads();
  publish(batch, sum);
}

__global__ void await_host(Batch batch, const volatile unsigned* doorbell, const volatile int* abort, unsigned last) {
  if (threadIdx.x == 0)
    while (*doorbell <= last)
      if (*abort) break;
  __syncthreads();
  publish(batch, compute(batch));
}
