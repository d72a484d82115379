// Counters that count down, or are used again; reader locks; tickets.
#include <cuda/atomic>
#include "work.cuh"
using counter = cuda::atomic<int, cuda::thread_scope_device>;

// The host sets `remaining` to the number of partial sums.
__global__ void sum_partials(Work w, counter* remaining) {
  const int length = w.len[blockIdx.x];
  if (length == 0) return;
  emit(w, grind(w.in, length));
  __syncthreads();
  if (threadIdx.x == 0) {
    remaining->fetch_sub(1, cuda::memory_order_release);
    while (remaining->load(cuda::memory_order_acquire) != 0) __nanosleep(64);
  }
  __syncthreads();
  w.out[4096 + blockIdx.x] = w.out[threadIdx.x];
}

// atomicInc wraps the count, and the last to arrive opens the next generation.
struct Gate { unsigned arrived; volatile unsigned generation; };
DEV void pass(Gate* gate) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const unsigned mine = gate->generation;
    __threadfence();
    if (atomicInc(&gate->arrived, gridDim.x - 1) == gridDim.x - 1) gate->generation = mine + 1;
    else while (gate->generation == mine) {}
  }
  __syncthreads();
}
__global__ void jacobi(Work w, Gate* gate, int sweeps) {
  for (int sweep = 0; sweep < sweeps; sweep++) {
    const int length = w.len[sweep * gridDim.x + blockIdx.x];
    if (length == 0) break;  // this block has converged
    emit(w, grind(w.in, length));
    pass(gate);
  }
}

// Each level has its own counter, and CTA 0 clears the next level's. That needs three of them.
template <int Slots>
DEV void search_levels(const Work& w, int* arrivals, int levels) {
  for (int level = 0; level < levels; level++) {
    emit(w, grind(w, level * gridDim.x + blockIdx.x));
    __syncthreads();
    if (threadIdx.x == 0) {
      if (blockIdx.x == 0) arrivals[(level + 1) % Slots] = 0;
      __threadfence();
      atomicAdd(&arrivals[level % Slots], 1);
      while (((volatile int*)arrivals)[level % Slots] < gridDim.x) {}
    }
    __syncthreads();
  }
}
__global__ void bfs_two_slots(Work w, int* arrivals, int levels) { search_levels<2>(w, arrivals, levels); }
__global__ void bfs_three_slots(Work w, int* arrivals, int levels) { search_levels<3>(w, arrivals, levels); }

// A writer sets the top bit and waits for the readers to drain.
constexpr unsigned WRITER = 1u << 31;
DEV void lock_shared(unsigned* word) {
  while (atomicAdd(word, 1) & WRITER) {
    atomicSub(word, 1);
    while (*(volatile unsigned*)word & WRITER) __nanosleep(100);
  }
}
DEV void lock_exclusive(unsigned* word) {
  while (atomicOr(word, WRITER) & WRITER) __nanosleep(100);
  while (*(volatile unsigned*)word & ~WRITER) __nanosleep(100);
}
// The last CTA evicts. A reader with `must_grow` takes the write lock while it still holds its read lock.
__global__ void use_cache(Work w, unsigned* word, int must_grow) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x == gridDim.x - 1) {
    lock_exclusive(word);
    emit(w, grind(w, blockIdx.x));
    atomicAnd(word, ~WRITER);
    return;
  }
  lock_shared(word);
  if (w.len[blockIdx.x] == 0) return;
  emit(w, grind(w, blockIdx.x));
  if (blockIdx.x == must_grow) {
    lock_exclusive(word);
    w.out[512] = 1;
    atomicAnd(word, ~WRITER);
  }
  atomicSub(word, 1);
}

// Anderson's queue lock: a ticket picks the slot to watch, a cache line apart.
struct QueueLock { unsigned tail, pad[31]; struct { volatile int may_go; int pad[31]; } slots[8]; };
__global__ void append_in_turn(Work w, QueueLock* lock) {
  if (threadIdx.x != 0) return;
  const unsigned place = atomicAdd(&lock->tail, 1) % 8;
  while (!lock->slots[place].may_go) {}
  lock->slots[place].may_go = 0;
  if (w.len[place] == 0) return;
  w.out[0] += grind(w, place);
  __threadfence();
  lock->slots[(place + 1) % 8].may_go = 1;
}

// A bounded queue with a sequence number in each cell. Even CTAs push one item, and odd ones pop one.
struct Cell { counter sequence; int item; };
struct Queue { counter head, tail; Cell cells[16]; };
__global__ void push_or_pop(Work w, Queue* queue) {
  if (threadIdx.x != 0) return;
  if (blockIdx.x % 2 == 0) {
    if (w.len[blockIdx.x] == 0) return;
    const int item = grind(w, blockIdx.x), ticket = queue->tail.fetch_add(1, cuda::memory_order_relaxed);
    Cell& cell = queue->cells[ticket & 15];
    cell.item = item;
    cell.sequence.store(ticket + 1, cuda::memory_order_release);
  } else {
    const int ticket = queue->head.fetch_add(1, cuda::memory_order_relaxed);
    Cell& cell = queue->cells[ticket & 15];
    while (cell.sequence.load(cuda::memory_order_acquire) != ticket + 1) {}
    emit(w, cell.item);
  }
}

// Back substitution: CTA 0 solves the last row, and each of the others needs the row below its own.
__global__ void back_substitute(Work w, volatile int* solved, int rows) {
  const int row = rows - 1 - blockIdx.x;
  if (row < rows - 1 && threadIdx.x == 0) while (solved[row + 1] == 0) {}
  __syncthreads();
  if (w.len[row] == 0) return;
  emit(w, grind(w, row));
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) solved[row] = 1;
}

// A wavefront: a tile needs the one to its left and the one above.
__global__ void align_tiles(Work w, volatile unsigned char* done) {
  const int tile = blockIdx.y * gridDim.x + blockIdx.x;
  if (threadIdx.x == 0) {
    if (blockIdx.x > 0) while (!done[tile - 1]) {}
    if (blockIdx.y > 0) while (!done[tile - (int)gridDim.x]) {}
  }
  __syncthreads();
  if (w.len[tile] == 0) return;
  w.out[tile * blockDim.x + threadIdx.x] = grind(w, tile);
  __syncthreads();
  if (threadIdx.x == 0) { __threadfence(); done[tile] = 1; }
}
