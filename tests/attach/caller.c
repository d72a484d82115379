/* A library for the middle of a stack. Built with -O2, its frame cannot be unwound without its tables. */
void call_back(void (*function)(void)) {
  volatile char padding[200];
  padding[0] = 1;
  function();
  padding[1] = padding[0];
}
