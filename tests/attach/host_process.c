/* Prints "ready", answers each line on stdin with "alive", and ends by itself within 55 s.
   With an argument it loads that library first. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((noinline)) void wait_for_a_line(void) {
  char line[64];
  while (fgets(line, sizeof line, stdin)) dprintf(1, "alive\n");
}

int main(int argc, char** argv) {
  alarm(55);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (argc > 1 && !dlopen(argv[1], RTLD_NOW)) return 2;
  dprintf(1, "ready\n");
  wait_for_a_line();
  return 0;
}
