// CUB's decoupled look-back. A tile that leaves early never publishes its sum, and every later tile waits for it.
#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_scan.cuh>

using Tiles = cub::ScanTileState<int>;
using Sum = cuda::std::plus<>;
using LookBack = cub::TilePrefixCallbackOp<int, Sum, Tiles>;
using Scan = cub::BlockScan<int, 64, cub::BLOCK_SCAN_WARP_SCANS>;

extern "C" __global__ void cub_look_back(Tiles tiles, int* values, int empty_tile) {
  __shared__ Scan::TempStorage scan_storage;
  __shared__ LookBack::TempStorage look_back_storage;
  if (blockIdx.x == empty_tile) return;
  int& value = values[blockIdx.x * 64 + threadIdx.x];
  int before, total;
  if (blockIdx.x == 0) {
    Scan(scan_storage).ExclusiveSum(value, before, total);
    if (threadIdx.x == 0) tiles.SetInclusive(0, total);
  } else {
    LookBack look_back(tiles, look_back_storage, Sum{});
    Scan(scan_storage).ExclusiveSum(value, before, look_back);
  }
  value = before;
}
