/* Lists the ways in which a debugger could look into a child of its own, and into each process named. It reads nothing.
   Usage: peek [NAME PID]... */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

static int opens(pid_t pid, const char *file) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
  return open(path, O_RDONLY) >= 0;
}

static void list(const char *name, pid_t pid) {
  char byte;
  struct iovec here = {&byte, 1}, nowhere = {NULL, 1};
  printf("%s:", name);
  if (ptrace(PTRACE_SEIZE, pid, NULL, NULL) == 0) printf("attach,");
  /* The address is only looked at once the call is allowed. */
  if (process_vm_readv(pid, &here, 1, &nowhere, 1, 0) < 0 && errno == EFAULT) printf("read,");
  if (opens(pid, "mem")) printf("mem,");
  if (opens(pid, "environ")) printf("environ,");
  if (opens(pid, "root")) printf("root");
  printf(" ");
}

int main(int argc, char **argv) {
  pid_t child = fork();
  if (child < 0) return 1;
  if (child == 0) return pause();
  list("child", child);
  kill(child, SIGKILL);
  for (int i = 1; i + 1 < argc; i += 2) list(argv[i], atoi(argv[i + 1]));
  puts(".");
  return 0;
}
