/* A libnvidia-ml with one GPU whose load can change: the file that NVML_STATE names holds its utilisation, its memory
   utilisation and the bytes in use. Without that file there is no driver. NVML_DRIVER is its version, and NVML_MIG hides the load. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9 };
static unsigned load[2];
static unsigned long long used;

int nvmlInitWithFlags(unsigned flags) {
  FILE* state = fopen(getenv("NVML_STATE"), "r");
  return state && fscanf(state, "%u %u %llu", &load[0], &load[1], &used) == 3 ? SUCCESS : DRIVER_NOT_LOADED;
}

int nvmlSystemGetDriverVersion(char* text, unsigned size) { snprintf(text, size, "%s", getenv("NVML_DRIVER") ?: "575.57.08"); return SUCCESS; }
int nvmlSystemGetCudaDriverVersion(int* version) { *version = 12090; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 1; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** gpu) { *gpu = load; return SUCCESS; }
int nvmlDeviceGetUtilizationRates(void* gpu, unsigned* rates) { rates[0] = load[0]; rates[1] = load[1]; return getenv("NVML_MIG") ? NOT_SUPPORTED : SUCCESS; }
int nvmlDeviceGetMemoryInfo(void* gpu, unsigned long long* sizes) { sizes[0] = sizes[2] = used; return SUCCESS; }
int nvmlDeviceGetComputeRunningProcesses_v3(void* gpu, unsigned* count, void* processes) { *count = 0; return SUCCESS; }
