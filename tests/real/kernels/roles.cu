// Warp groups with roles of their own, which meet at mbarriers.
using Barrier = unsigned long long;

__device__ unsigned shared(Barrier* barrier) { return __cvta_generic_to_shared(barrier); }
__device__ void initialise(Barrier* barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared(barrier)), "r"(count) : "memory");
}
__device__ void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared(barrier)) : "memory");
}
__device__ void wait(Barrier* barrier, int parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}"
               ::"r"(shared(barrier)), "r"(parity) : "memory");
}

// It hangs unless `consumers` is 128.
__device__ __forceinline__ void pipeline(int* out, int consumers) {
  __shared__ Barrier full_and_empty[2];
  Barrier *full = full_and_empty, *empty = full + 1;
  if (threadIdx.x == 0) initialise(full, 1), initialise(empty, consumers);
  __syncthreads();
  if (threadIdx.x == 0) {
    _Pragma("unroll 1") for (int tile = 0; tile < 8; tile++) {
      wait(empty, ~tile & 1);
      arrive(full);
    }
  } else if (threadIdx.x >= 128) {
    _Pragma("unroll 1") for (int tile = 0; tile < 8; tile++) {
      wait(full, tile & 1);
      out[threadIdx.x] += tile;
      arrive(empty);
    }
  }
}

// Behind a branch on the thread, the loop that retries the request has a warp sync in it.
extern "C" __global__ void __launch_bounds__(256, 2) ask_for_registers(int* out) {
  __shared__ Barrier done;
  if (threadIdx.x == 0) initialise(&done, 128);
  __syncthreads();
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    out[threadIdx.x] = 1;
    arrive(&done);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    wait(&done, 0);
    out[threadIdx.x] = 2;
  }
}

// As CUTLASS launches every kernel.
#line 1 "device_kernel.h"
extern "C" __global__ void launched_from_a_header(int* out, int consumers) { pipeline(out, consumers); }
