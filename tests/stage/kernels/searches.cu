// Loops that never end on bad data, with nothing to wait for.
#include "work.cuh"

// Union-find with no path compression. Two racing unions can leave the parents in a cycle.
__global__ void label_components(Work w, const int* __restrict__ parent, int nodes) {
  const int node = blockIdx.x * blockDim.x + threadIdx.x;
  if (node >= nodes) return;
  int root = node;
  while (parent[root] != root) root = parent[root];
  w.out[node] = root;
}

// A bucket's chain of a hash join, linked by index and ended by -1.
struct Row { int key, next; };
__global__ void count_matches(Work w, const int* heads, const Row* rows) {
  const int key = w.in[threadIdx.x];
  int matches = 0;
  for (int at = heads[key & 3]; at >= 0; at = rows[at].next) matches += rows[at].key == key;
  emit(w, matches);
}

constexpr unsigned EMPTY = 0xffffffff;
DEV unsigned murmur(unsigned key) {
  key ^= key >> 16;
  key *= 0x85ebca6b;
  return key ^ key >> 13;
}

// Linear probing, which trusts that a slot is free.
__global__ void insert_keys(Work w, unsigned* keys, unsigned capacity, int count) {
  if (threadIdx.x >= count) return;
  const unsigned key = 1000 + w.in[threadIdx.x];
  unsigned slot = murmur(key) & (capacity - 1);
  while (true) {
    const unsigned previous = atomicCAS(&keys[slot], EMPTY, key);
    if (previous == EMPTY || previous == key) break;
    slot = (slot + 1) & (capacity - 1);
  }
  emit(w, slot);
}

// A miss ends only at an empty slot.
__global__ void find_keys(Work w, const unsigned* keys, unsigned capacity) {
  const unsigned key = 5000 + w.in[threadIdx.x];
  unsigned slot = murmur(key) % capacity, probes = 0;
  for (; keys[slot] != key && keys[slot] != EMPTY; probes++)
    if (++slot == capacity) slot = 0;
  emit(w, probes);
}

// Halves a value until it is in range, as a scaling step does. Infinity and NaN never get there.
__global__ void rescale(Work w, const float* values, float factor) {
  float value = values[threadIdx.x];
  int steps = 0;
  for (;;) {
    if (fabsf(value) <= 1.0f) break;
    value *= factor;
    steps++;
  }
  emit(w, steps);
}

// Far from the origin, a step is less than the spacing of floats.
__global__ void march_rays(Work w, const float* near, float length, float step) {
  const float start = near[threadIdx.x];
  float light = 0;
  for (float t = start; t < start + length; t += step) light = light * 0.5f + t;
  emit(w, __float_as_uint(light));
}

// The index cannot count as far as the row is long.
__global__ void sum_row(Work w, int columns) {
  unsigned sum = 0;
  for (uint8_t column = 0; column < columns; column++) sum += w.in[column] * threadIdx.x;
  emit(w, sum);
}

__global__ void fill_tile(Work w, int elements, int value) {
  for (uint16_t i = threadIdx.x * 16; i < elements; i += blockDim.x * 16) w.out[i / 16] = value;
}
