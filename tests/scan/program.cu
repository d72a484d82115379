// The smallest program with a wait, a race and a kernel that has neither.
static __device__ void meet(int* counter, int parties) {
  atomicAdd(counter, 1);
  while (*(volatile int*)counter < parties) {}
}

__global__ void racy(int* counters, int parties) {
  if (blockIdx.x == 0) counters[blockIdx.y] = 0;
  meet(counters + blockIdx.y, parties);
}

__global__ void safe(int* counters, int parties) { meet(counters + blockIdx.y, parties); }

__global__ void idle(int* out) { *out = 1; }

int main() {}
