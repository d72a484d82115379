/* The calls of the driver API that the rehearsal makes. No kernel runs: the staged core shows it stuck, and the
   stream finishes once the counter is right and the GPU is not suspended. Variables:
   STAND_IN_RESULT     the numbers that the kernel leaves in its output
   STAND_IN_NO_DEVICE  there is no GPU */
#include <stdint.h>
#include <string.h>

#include "state.h"

enum { SUCCESS = 0, NO_DEVICE = 100, INVALID_PTX = 218, NOT_FOUND = 500, NOT_READY = 600 };
static char* module_text;
static uint32_t counter, blocks, *output;

int cuInit(unsigned flags) { return getenv("STAND_IN_NO_DEVICE") ? NO_DEVICE : SUCCESS; }
int cuGetErrorName(int error, const char** name) { *name = "CUDA_ERROR_OF_THE_MODEL"; return SUCCESS; }
int cuDriverGetVersion(int* version) { *version = 12090; return SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return SUCCESS; }
int cuDeviceGetName(char* name, int size, int device) { snprintf(name, size, "Model GPU"); return SUCCESS; }
int cuDevicePrimaryCtxRetain(void** context, int device) { *context = &counter; return SUCCESS; }
int cuCtxSetCurrent(void* context) { return SUCCESS; }
int cuStreamCreate(void** stream, unsigned flags) { *stream = malloc(1); return SUCCESS; }
int cuStreamSynchronize(void* stream) { return SUCCESS; }
int cuMemAlloc_v2(void** address, size_t size) { *address = calloc(1, size); return SUCCESS; }
int cuMemAllocHost_v2(void** address, size_t size) { return cuMemAlloc_v2(address, size); }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t size, void* stream) { memcpy(to, from, size); return SUCCESS; }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t size, void* stream) { memcpy(to, from, size); return SUCCESS; }

int cuModuleLoadData(void** module, const char* text) {
  *module = module_text = strdup(text);
  return strstr(text, ".entry") ? SUCCESS : INVALID_PTX;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return (*function = strstr(module_text, name)) ? SUCCESS : NOT_FOUND;
}

int cuModuleGetGlobal_v2(void** address, size_t* size, void* module, const char* name) {
  *address = &counter;
  return strstr(module_text, name) ? SUCCESS : NOT_FOUND;
}

int cuLaunchKernel(void* function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void* stream, void** parameters, void** extra) {
  blocks = x;
  output = *(uint32_t**)parameters[0];
  counter = 1;
  return SUCCESS;
}

int cuStreamQuery(void* stream) {
  if (counter != blocks || open_state(getpid())->gpu_is_suspended) return NOT_READY;
  char* numbers = getenv("STAND_IN_RESULT");
  for (uint32_t block = 0; block < blocks; block++) output[block] = strtoul(numbers, &numbers, 10);
  return SUCCESS;
}
