#include "weights/container/temporary.h"

#include "base/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void sweep(const char *path, int lifeline) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  char byte;
  if (read(lifeline, &byte, 1) == 0) unlink(path);
  machine_exit(0);
}

// Running out of memory seldom comes as an error: the system kills the process, or libhdf5 crashes.
// A file without a name (O_TMPFILE) would be simpler, but libhdf5 cannot open one.
static void start_sweeper(Temporary *temporary) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  temporary->sweeper = fork();
  if (temporary->sweeper == 0) {
    close(ends[1]);
    sweep(temporary->path, ends[0]);
  }
  close(ends[0]);
  temporary->lifeline = ends[1];
}

// Unlike mkstemp, this gives the file the permissions that any new one would have.
bool temporary_create_unswept(Temporary *temporary, const char *destination, Error *error) {
  *temporary = (Temporary){.file = -1, .sweeper = -1, .lifeline = -1};
  struct stat old;
  bool replaces = stat(destination, &old) == 0;
  if (!path_follow(destination, temporary->destination) || (replaces && access(destination, W_OK)))
    return FAIL(error, "%s", strerror(errno));
  for (int attempt = 0; temporary->file < 0; attempt++) {
    if (asprintf(&temporary->path, "%s.%d-%d.partial", temporary->destination, (int)getpid(),
                 attempt) < 0)
      return FAIL_MEMORY(error);
    temporary->file =
        open(temporary->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
    int cause = errno;
    if (temporary->file < 0) free(temporary->path);
    if (temporary->file < 0 && cause != EEXIST) return FAIL(error, "%s", strerror(cause));
  }
  if (replaces) file_take_over(temporary->file, &old);
  return true;
}

bool temporary_create(Temporary *temporary, const char *destination, Error *error) {
  if (!temporary_create_unswept(temporary, destination, error)) return false;
  start_sweeper(temporary);
  return true;
}

bool temporary_keep(Temporary *temporary, Error *error) {
  return (fsync(temporary->file) == 0 && rename(temporary->path, temporary->destination) == 0) ||
         FAIL(error, "%s", strerror(errno));
}

void temporary_close(Temporary *temporary) {
  close(temporary->file);
  unlink(temporary->path);
  if (temporary->lifeline >= 0) close(temporary->lifeline);
  if (temporary->sweeper > 0) TEMP_FAILURE_RETRY(waitpid(temporary->sweeper, NULL, 0));
  free(temporary->path);
}
