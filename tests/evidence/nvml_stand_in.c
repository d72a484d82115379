// A stand-in for libnvidia-ml with two GPUs, the second of which is lost.
// The function that NVML_HANG names never returns, and the one that NVML_CRASH names aborts.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
struct pci { char legacy[16]; unsigned domain, bus, device; };
struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };

static int named(const char *variable, const char *function) {
  const char *value = getenv(variable);
  return value && !strcmp(value, function);
}

static int done(const char *function) {
  if (named("NVML_CRASH", function)) raise(SIGKILL);
  while (named("NVML_HANG", function)) pause();
  return SUCCESS;
}
#define DONE return done(__func__)

int nvmlInitWithFlags(unsigned flags) { if (getenv("NVML_UNLOADED")) return DRIVER_NOT_LOADED; DONE; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "570.86.15"); DONE; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12080; DONE; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; DONE; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu) { static int first; if (index) return GPU_IS_LOST; *gpu = &first; DONE; }
int nvmlDeviceGetName(void *gpu, char *text, unsigned size) { snprintf(text, size, "Stand-in GPU"); DONE; }
int nvmlDeviceGetUUID(void *gpu, char *text, unsigned size) { snprintf(text, size, "GPU-1234"); DONE; }
int nvmlDeviceGetPciInfo_v3(void *gpu, struct pci *pci) { pci->domain = 1; pci->bus = 0x4e; pci->device = 0; DONE; }
int nvmlDeviceGetCudaComputeCapability(void *gpu, int *major, int *minor) { *major = 8; *minor = 9; DONE; }
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned *rates) { rates[0] = 100; rates[1] = 0; DONE; }
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *milliwatts) { *milliwatts = 61500; DONE; }
int nvmlDeviceGetEccMode(void *gpu, unsigned *current, unsigned *pending) { *current = *pending = 1; DONE; }
int nvmlDeviceGetTotalEccErrors(void *gpu, int kind, int span, unsigned long long *count) { *count = kind ? 1 : 40; DONE; }

int nvmlDeviceGetRemappedRows(void *gpu, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed) {
  *correctable = 2; *uncorrectable = 1; *pending = 1; *failed = 0;
  DONE;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct process *processes) {
  *count = 1;
  if (!processes) return INSUFFICIENT_SIZE;
  processes[0] = (struct process){.pid = 4321, .memory = 1 << 20};
  DONE;
}
