// Ways to share out the peers' flags among threads, and waits on data that look like them.
#define KERNEL extern "C" __global__ void
using Word = volatile unsigned;
constexpr unsigned RANK = 2, PEERS = 8, STEP = 41, NOT_YET = 0x80000000;

KERNEL a_warp_each(Word* flags) {
  if (threadIdx.x % 32 == 0)
    while (flags[threadIdx.x / 32] != STEP) {}
}

KERNEL second_warp(Word* flags) {
  if (threadIdx.x - 32 < PEERS)
    while (flags[threadIdx.x - 32] != STEP) {}
}

KERNEL rotated(Word* flags) {
  if (threadIdx.x < PEERS - 1)
    while (flags[(RANK + 1 + threadIdx.x) % PEERS] < STEP) {}
}

KERNEL raised(Word* flags) {
  if (threadIdx.x < PEERS)
    while (!flags[threadIdx.x]) {}
}

KERNEL consumed(unsigned* flags) {
  if (threadIdx.x < PEERS)
    while (atomicCAS_system(flags + threadIdx.x, STEP, 0) != STEP) {}
}

KERNEL pointer_each(Word*, Word** table) {
  if (threadIdx.x < PEERS && threadIdx.x != 0) {
    Word* flag = table[threadIdx.x];
    while (*flag < STEP) {}
  }
}

KERNEL lamport(Word* data) {
  if (threadIdx.x < PEERS)
    while (data[threadIdx.x] == NOT_YET) {}
}

KERNEL word_each(Word* data) {
  while (data[threadIdx.x] != STEP) {}
}
