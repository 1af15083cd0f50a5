/* Has the bug that its argument names. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>

static volatile int shared;

static void *count(void *unused) {
  for (int i = 0; i < 100000; i++) shared++;
  return unused;
}

int main(int argc, char **argv) {
  const char *bug = argv[argc - 1];
  if (!strcmp(bug, "use-after-free")) {
    char *freed = malloc(1);
    free(freed);
    return *freed;
  } else if (!strcmp(bug, "leak")) {
    for (int i = 0; i < 10; i++) shared = malloc(1) != NULL;
  } else if (!strcmp(bug, "race")) {
    pthread_t other;
    pthread_create(&other, NULL, count, NULL);
    count(NULL);
    pthread_join(other, NULL);
  } else if (!strcmp(bug, "personality")) {
    int persona = personality(0xffffffff);
    puts(persona != -1 && persona & ADDR_NO_RANDOMIZE ? "not randomised" : "randomised");
  } else {
    puts("fine");
  }
  return 0;
}
