// CUTLASS's own TMA pipelines: warp 0 produces, and the second warpgroup consumes.
#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/pipeline/pipeline.hpp>

constexpr int STAGES = 3, TILE_WORDS = 64;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
#if __CUDA_ARCH__ >= 1000
using Pipeline = cutlass::PipelineTmaUmmaAsync<STAGES, Cluster>;
constexpr int CONSUMERS = 32;  // one warp issues the products
#else
using Pipeline = cutlass::PipelineTmaAsync<STAGES>;
constexpr int CONSUMERS = 128;
#endif

// It hangs if `expected_bytes` is more than a tile has, or if the consumers leave too early.
extern "C" __global__ void cutlass_pipeline(const int* in, int* out, int produced, int consumed, int expected_bytes) {
  __shared__ alignas(16) char storage[sizeof(Pipeline::SharedStorage)];
  __shared__ alignas(128) int tiles[STAGES][TILE_WORDS];
  auto& barriers = *reinterpret_cast<Pipeline::SharedStorage*>(storage);
  bool produces = threadIdx.x < 128;
  Pipeline::Params parameters;
  parameters.transaction_bytes = expected_bytes;
  parameters.role = produces ? Pipeline::ThreadCategory::Producer : Pipeline::ThreadCategory::Consumer;
  parameters.is_leader = threadIdx.x == 0;
  parameters.num_consumers = CONSUMERS;
  Pipeline pipeline(barriers, parameters, Cluster{});
  __syncthreads();

  if (threadIdx.x == 0) {
    auto state = cutlass::make_producer_start_state<Pipeline>();
    for (int tile = 0; tile < produced; tile++, ++state) {
      pipeline.producer_acquire(state);
      cute::SM90_BULK_COPY_G2S::copy(in + tile * TILE_WORDS, pipeline.producer_get_barrier(state), tiles[state.index()],
                                     sizeof(tiles[0]));
    }
  } else if (!produces && threadIdx.x < 128 + CONSUMERS) {
    Pipeline::PipelineState state;
    int sum = 0;
    for (int tile = 0; tile < consumed; tile++, ++state) {
      pipeline.consumer_wait(state);
      sum += tiles[state.index()][threadIdx.x % TILE_WORDS];
      pipeline.consumer_release(state);
    }
    out[threadIdx.x] = sum;
  }
}
