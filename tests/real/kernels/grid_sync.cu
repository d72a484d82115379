#include <cooperative_groups.h>

// The CTAs from `short_from` on go round once less than the others, which then wait for them at the grid's barrier.
extern "C" __global__ void grid_sync(int* values, int rounds, int short_from) {
  auto grid = cooperative_groups::this_grid();
  for (int round = blockIdx.x >= short_from; round < rounds; round++) {
    values[grid.thread_rank()] += round;
    grid.sync();
  }
}
