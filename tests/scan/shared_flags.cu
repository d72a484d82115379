// Flags that are cleared. In each racy_ kernel a waiter may still poll then, and in each safe_ one none can.
#define KERNEL extern "C" __global__ void

__device__ int acquire(const int* flag) {
  int value;
  asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  return value;
}

// The poll's address and the exchange's come from different instructions.
KERNEL racy_exchange(int* flags, int* out) {
  if (threadIdx.x == 0) {
    while (acquire(flags + blockIdx.y) != 1) {}
    atomicExch(flags + blockIdx.y, 0);
  }
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x]++;
}

KERNEL safe_lock(int* locks, volatile int* out) {
  do {
    while (acquire(locks + blockIdx.y)) {}
  } while (atomicExch(locks + blockIdx.y, 1));
  out[blockIdx.x] += 1;
  atomicExch(locks + blockIdx.y, 0);
}

KERNEL racy_bit(int* flag, int* out) {
  if (threadIdx.x) return;
  while (!(*(volatile int*)flag & 2)) {}
  atomicAnd(flag, ~2);
  out[blockIdx.x]++;
}

KERNEL safe_other_bit(int* flag, int* out) {
  if (threadIdx.x) return;
  while (!(*(volatile int*)flag & 2)) {}
  atomicAnd(flag, ~4);
  out[blockIdx.x]++;
}

KERNEL racy_pair(volatile int* flags, int* out) {
  while (!flags[blockIdx.x / 2]) {}
  flags[blockIdx.x / 2] = 0;
  out[blockIdx.x]++;
}

KERNEL safe_one_of_a_pair(volatile int* flags, int* out) {
  if (blockIdx.x % 2) {
    while (!flags[blockIdx.x / 2]) {}
    flags[blockIdx.x / 2] = 0;
  }
  out[blockIdx.x]++;
}

template <int END>
__device__ void consume(int* out) {
  __shared__ volatile int ready;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x < 32) {
    out[threadIdx.x]++;
    if (threadIdx.x == 0) ready = 1;
  } else if (threadIdx.x < END) {
    while (!ready) {}
    if (threadIdx.x == 32) ready = 0;
    out[threadIdx.x]++;
  }
}

KERNEL racy_consumer_warps(int* out) { consume<160>(out); }
KERNEL safe_consumer_warp(int* out) { consume<64>(out); }

KERNEL racy_pulse(volatile int* flag, int* out) {
  if (blockIdx.x == 0) {
    *flag = 1;
    __nanosleep(1000);
    *flag = 0;
  } else {
    while (!*flag) {}
  }
  out[blockIdx.x]++;
}

KERNEL safe_answered_pulse(volatile int* flag, int* passed, int* out) {
  if (blockIdx.x == 0) {
    *flag = 1;
    while (acquire(passed) < gridDim.x - 1) {}
    *flag = 0;
  } else {
    while (!*flag) {}
    atomicAdd(passed, 1);
  }
  out[blockIdx.x]++;
}

KERNEL safe_busy_twice(volatile int* busy, volatile int* out) {
  if (blockIdx.x == 0) {
    for (int part = 0; part < 2; part++) {
      *busy = 1;
      out[part] = 1;
      *busy = 0;
    }
  } else {
    while (*busy) {}
  }
}
