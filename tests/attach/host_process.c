/* Prints "ready", answers each line on stdin with "alive", and ends by itself within 55 s.
   It first loads the libraries that its arguments name, and waits inside the `call_back` of any that has one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((noinline)) void wait_for_a_line(void) {
  char line[64];
  dprintf(1, "ready\n");
  while (fgets(line, sizeof line, stdin)) dprintf(1, "alive\n");
}

int main(int argc, char** argv) {
  void (*call_back)(void (*)(void)) = NULL;
  alarm(55);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (getenv("UNDUMPABLE")) prctl(PR_SET_DUMPABLE, 0);
  for (int i = 1; i < argc; ++i) {
    void* library = dlopen(argv[i], RTLD_NOW);
    if (!library) return 2;
    if (!call_back) call_back = dlsym(library, "call_back");
  }
  if (call_back) call_back(wait_for_a_line);
  else wait_for_a_line();
  return 0;
}
