// Hangs on purpose: `hangs CASE [spin|block]`. Prints "ready" once the kernel is stuck, answers each line on stdin with
// "alive", and ends by itself within 55 s. The line "release" ends the wait of the case `host-flag`.
#include <cooperative_groups.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

namespace cg = cooperative_groups;

// Orders the CTAs, so that a race goes the same way every time.
__device__ __forceinline__ void delay(int milliseconds) {
#pragma unroll 1
  for (int i = 0; i < milliseconds * 10; ++i) __nanosleep(100000);
}

__device__ __forceinline__ void arrive_and_wait(int* counter, int expected) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(counter, 1);
    while (atomicAdd(counter, 0) != expected) {}
  }
  __syncthreads();
}

__global__ void late_zeroing(int* counters, int count, int* out) {
  if (blockIdx.x == 0 && blockIdx.y == 0) {
    delay(60);
    for (int i = threadIdx.x; i < count; i += blockDim.x) counters[i] = 0;
  }
  if (blockIdx.x == 0) delay(blockIdx.y ? 300 : 1);
  arrive_and_wait(counters + blockIdx.y, gridDim.x);
  out[threadIdx.x] = 1;
}

__global__ void row_barrier(int* counters, int expected, int* out) {
  arrive_and_wait(counters + blockIdx.y, expected);
  out[threadIdx.x] = 1;
}

__device__ __noinline__ void wait_until(volatile unsigned long long* counter, unsigned long long target) {
  while (*counter < target) __nanosleep(200);
}

__global__ void ragged_grid(unsigned long long* counter, int limit, int* out) {
  if (blockIdx.x >= limit) return;
  if (threadIdx.x == 0) {
    atomicAdd(counter, 1);
    wait_until(counter, gridDim.x);
  }
  __syncthreads();
  out[threadIdx.x] = 1;
}

__global__ void ragged_cooperative(int limit, int* out) {
  if (blockIdx.x >= limit) return;
  cg::this_grid().sync();
  out[threadIdx.x] = 1;
}

__global__ void forgetful_lock(int* lock, int quitter, int* out) {
  if (threadIdx.x) return;
  if (blockIdx.x != quitter) delay(50);
  while (atomicCAS(lock, 0, blockIdx.x + 1) != 0) {}
  if (blockIdx.x == quitter) return;
  out[0] += 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void take_turns(volatile int* turn, int quitter, int* out) {
  while (__syncthreads_and(threadIdx.x != 0 || *turn != blockIdx.x)) {}
  if (blockIdx.x == quitter) return;
  out[threadIdx.x] += 1;
  __syncthreads();
  if (threadIdx.x == 0) *turn = blockIdx.x + 1;
}

__global__ void host_flag(volatile int* flag, int expected, int* out) {
  if (threadIdx.x == 0)
    while (*flag != expected) {}
  __syncthreads();
  out[threadIdx.x] = 1;
}

// The other lanes wait for lane 0 where the branches meet again.
__global__ void lanes_at_bsync(volatile int* flag, int* out) {
  if (threadIdx.x == 0)
    while (*flag != 41) {}
  out[threadIdx.x] = __activemask();
}

__global__ void trapping(int* out) {
  if (out[0] == 0) __trap();
}

__global__ void two_barriers(int* out) {
  if (threadIdx.x < 64) {
    asm volatile("bar.sync 1, 128;" ::: "memory");
    out[threadIdx.x] = 1;
  } else {
    asm volatile("bar.sync 2, 128;" ::: "memory");
    out[threadIdx.x + 7] = 2;
  }
}

__global__ void split_warp(int* out) {
  int value = out[threadIdx.x];
  if (threadIdx.x < 16) {
    out[threadIdx.x + 64] = __shfl_sync(~0u, value, 20);
  } else {
    __syncwarp();
    out[threadIdx.x + 128] = __ballot_sync(~0u, value);
  }
}

__global__ void stuck_stride(int stride, int count, int* out) {
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += stride) ((volatile int*)out)[i] = i;
}

__global__ void long_loop(long long count, int* out) {
  float sum = 0;
#pragma unroll 1
  for (long long i = 0; i < count; ++i) sum = sum * 0.5f + i;
  out[threadIdx.x] = sum;
}

__global__ void wild_store(int* nowhere, int* out) {
  if (blockIdx.x == 1 && threadIdx.x == 37) *nowhere = 1;
  __syncthreads();
  out[threadIdx.x] = 1;
}

#if __CUDA_ARCH__ >= 900
#define HOPPER(...) __VA_ARGS__
#else
#define HOPPER(...)
#endif

// Of `count` arrivals two are made; of `bytes` transaction bytes 256 are copied.
__global__ void starved_pipeline(int count, int bytes, int* out) {
  HOPPER(
  __shared__ alignas(128) int tile[64];
  __shared__ alignas(8) uint64_t full;
  uint32_t barrier = __cvta_generic_to_shared(&full), destination = __cvta_generic_to_shared(tile);
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];"
                 ::"r"(destination), "l"(out), "r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  }
  if (threadIdx.x < 32) return;
  asm volatile("{ .reg .pred ok; W: mbarrier.try_wait.parity.shared::cta.b64 ok, [%0], 0; @!ok bra W; }"
               ::"r"(barrier) : "memory");
  out[threadIdx.x] = tile[threadIdx.x & 63];)
}

__global__ void cluster_pair(volatile int* flag, int* out) {
  HOPPER(
  if (cg::this_cluster().block_rank() == 1 && threadIdx.x == 0)
    while (*flag != 1) {}
  cg::this_cluster().sync();
  out[threadIdx.x] = 1;)
}

__global__ void early_trigger(int* counter, int expected, int* out) {
  HOPPER(cudaTriggerProgrammaticLaunchCompletion();)
  arrive_and_wait(counter, expected);
  out[threadIdx.x] = 1;
}

__global__ void dependent(int* out) {
  HOPPER(cudaGridDependencySynchronize();)
  out[threadIdx.x] += 1;
}

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  printf("failed: %s\n", cudaGetErrorString(status));
  exit(2);
}

// A process of its own, since a debugger that stops this one would stop its timers' signals too.
static void start_watchdog() {
  int channel[2];
  pid_t parent = getpid();
  if (pipe2(channel, O_CLOEXEC)) exit(2);
  if (fork() == 0) {
    for (int descriptor : {0, 1, 2, channel[1]}) close(descriptor);
    pollfd parent_gone{channel[0], POLLIN, 0};
    if (poll(&parent_gone, 1, 55000) == 0) kill(parent, SIGKILL);
    _exit(0);
  }
}

template <typename Kernel, typename... Arguments>
static void launch_with(cudaLaunchAttribute attribute, Kernel kernel, dim3 grid, cudaStream_t stream, Arguments... arguments) {
  cudaLaunchConfig_t config{grid, dim3(64), 0, stream, &attribute, 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

int main(int argc, char** argv) {
  start_watchdog();
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  std::string name = argc > 1 ? argv[1] : "";
  int *sync, *out, *flag, sms;
  cudaStream_t stream, second;
  if (argc > 2) check(cudaSetDeviceFlags(argv[2] == std::string("spin") ? cudaDeviceScheduleSpin : cudaDeviceScheduleBlockingSync));
  check(cudaMalloc(&sync, 4096));
  check(cudaMalloc(&out, 8192));
  check(cudaHostAlloc(&flag, 4096, cudaHostAllocMapped));
  check(cudaMemset(sync, 0, 4096));
  check(cudaMemset(out, 0, 8192));
  check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  check(cudaDeviceSynchronize());
  *flag = 40;
  cudaLaunchAttribute attribute{};

  if (name == "lost-increment") {
    late_zeroing<<<dim3(2, 6), 128, 0, stream>>>(sync, 6, out);
  } else if (name == "full-gpu") {
    late_zeroing<<<dim3(4, sms), 256, 0, stream>>>(sync, sms, out);
  } else if (name == "graph-replay") {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    late_zeroing<<<dim3(2, 6), 128, 0, stream>>>(sync, 6, out);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiateWithFlags(&instance, graph, 0));
    check(cudaGraphLaunch(instance, stream));
  } else if (name == "overshoot") {
    row_barrier<<<dim3(1, 4), 64, 0, stream>>>(sync, 1, out);
    row_barrier<<<dim3(1, 6), 64, 0, stream>>>(sync, 1, out);
  } else if (name == "shared-workspace") {
    row_barrier<<<dim3(3, 2), 64, 0, stream>>>(sync, 2, out);
    row_barrier<<<dim3(2, 2), 64, 0, second>>>(sync, 4, out);
  } else if (name == "missing-arrival") {
    ragged_grid<<<8, 64, 0, stream>>>((unsigned long long*)sync, 5, out);
  } else if (name == "cooperative") {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
    launch_with(attribute, ragged_cooperative, 8, stream, 5, out);
  } else if (name == "not-resident") {
    int shared;
    check(cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    check(cudaFuncSetAttribute(row_barrier, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
    row_barrier<<<sms + 8, 32, shared, stream>>>(sync, sms + 8, out);
  } else if (name == "abandoned-lock") {
    forgetful_lock<<<6, 32, 0, stream>>>(sync, 3, out);
  } else if (name == "missing-signal") {
    take_turns<<<6, 96, 0, stream>>>(sync, 2, out);
  } else if (name == "host-flag") {
    host_flag<<<2, 64, 0, stream>>>(flag, 41, out);
  } else if (name == "lanes-at-bsync") {
    lanes_at_bsync<<<1, 32, 0, stream>>>(flag, out);
  } else if (name == "trap") {
    trapping<<<1, 32, 0, stream>>>(out);
  } else if (name == "barrier-mismatch") {
    two_barriers<<<2, 128, 0, stream>>>(out);
  } else if (name == "warp-divergence") {
    split_warp<<<1, 32, 0, stream>>>(out);
  } else if (name == "endless-loop") {
    stuck_stride<<<2, 32, 0, stream>>>(0, 100, out);
  } else if (name == "long-loop") {
    long_loop<<<2, 64, 0, stream>>>(1LL << 40, out);
  } else if (name == "fault") {
    wild_store<<<2, 64, 0, stream>>>((int*)0x10, out);
  } else if (name == "mbarrier-arrival") {
    starved_pipeline<<<2, 96, 0, stream>>>(5, 256, out);
  } else if (name == "mbarrier-bytes") {
    starved_pipeline<<<2, 96, 0, stream>>>(2, 1024, out);
  } else if (name == "cluster") {
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {2, 1, 1};
    launch_with(attribute, cluster_pair, 4, stream, (volatile int*)sync, out);
  } else if (name == "dependent-launch") {
    cudaFuncAttributes loaded;  // A lazy load would wait for the stuck kernel.
    check(cudaFuncGetAttributes(&loaded, dependent));
    early_trigger<<<3, 64, 0, stream>>>(sync, 4, out);
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    launch_with(attribute, dependent, 2, stream, out);
  } else if (name != "idle") {
    printf("unknown case\n");
    return 2;
  }
  check(cudaGetLastError());

  std::thread([flag] {
    usleep(900000);
    printf("ready\n");
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
      if (std::string(line) == "release\n") *(volatile int*)flag = 41;
      else printf("alive\n");
    }
  }).detach();
  check(cudaStreamSynchronize(stream));
  check(cudaStreamSynchronize(second));
  if (name == "idle") pause();
  printf("finished\n");
  _exit(0);
}
