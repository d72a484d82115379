/* Stands in for libcuda: it has the symbols that cuda-gdb looks for, and no debugger back end.
   cudbgApiAttach starts a thread, as the real one does, waits for the file that HOLD_ATTACH names to go, and
   reports ATTACH_ERROR. With -DATTACH_BY_DESCRIPTOR it also offers the attach that cuda-gdb uses from 13.1, says
   when that is requested, and never finishes it. DRIVER_UNINITIALISED leaves the descriptor at -1. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

uint32_t cudbgIpcFlag, cudbgRpcEnabled, cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId;
uint32_t cudbgResumeForAttachDetach, cudbgDebuggerInitialized, cudbgEnableLaunchBlocking, cudbgDebuggerCapabilities;
uint32_t cudbgEnablePreemptionDebugging, cudbgEnableIntegratedMemcheck, cudbgAttachHandlerAvailable = 1;
uint64_t cudbgReportedDriverInternalErrorCode;

static void* idle(void* unused) { return unused; }

void cudbgApiAttach(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, idle, NULL);
  const char* hold = getenv("HOLD_ATTACH");
  if (hold) {
    dprintf(1, "attaching\n");
    for (int waited = 0; waited < 4000 && access(hold, F_OK) == 0; ++waited) usleep(10000);
  }
  const char* error = getenv("ATTACH_ERROR");
  cudbgReportedDriverInternalErrorCode = error ? strtoull(error, NULL, 0) : 0;
}

void cudbgApiDetach(void) {}
void cudbgReportDriverApiError(void) {}
void cudbgReportDriverInternalError(void) {}

#ifdef ATTACH_BY_DESCRIPTOR
int32_t cudbgInitiateDebuggerAttachProcedureFd = -1;
static int requests[2];

void cudbgReportAttachProcedureFinished(void) {}

static void* await_request(void* unused) {
  char byte;
  if (read(requests[0], &byte, 1) == 1) dprintf(1, "attaching\n");
  return unused;
}

__attribute__((constructor)) static void initialise(void) {
  pthread_t thread;
  if (getenv("DRIVER_UNINITIALISED") || pipe(requests)) return;
  cudbgInitiateDebuggerAttachProcedureFd = requests[1];
  pthread_create(&thread, NULL, await_request, NULL);
}
#endif
