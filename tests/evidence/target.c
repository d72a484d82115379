// A process with one thread that spins and one that sleeps. It says when both run, and ends with its stdin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;
static volatile int released;

static void *spin(void *unused) {
  while (!released) {}
  return unused;
}

int main(int count, char **words) {
  int busy = getenv("SPIN") != NULL;
  for (int i = 1; i < count; i++) dlopen(words[i], RTLD_NOW);
  if (getenv("RETITLE")) memset(environ[0], 0, strlen(environ[0]));
  if (busy) {
    pthread_t thread;
    pthread_create(&thread, NULL, spin, NULL);
    pthread_setname_np(thread, "spin) R (er");
  }
  puts("ready");
  fflush(stdout);
  return getchar() != EOF;
}
