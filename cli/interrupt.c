#include "cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
static atomic_int pending;

static void note(int number) { pending = number; }

void interrupt_defer(void) {
  struct sigaction before,
      action = {.sa_handler = note, .sa_flags = (int)(SA_RESTART | SA_RESETHAND)};
  for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++)
    if (sigaction(SIGNALS[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
      sigaction(SIGNALS[i], &action, NULL);
}

bool interrupt_pending(void) { return pending != 0; }

void interrupt_obey(void) {
  if (pending) raise(pending);
}

void interrupt_forgive(void) {
  struct sigaction now;
  for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++)
    if (sigaction(SIGNALS[i], NULL, &now) == 0 && now.sa_handler == note)
      signal(SIGNALS[i], SIG_DFL);
  if (pending == SIGINT) pending = 0;
  interrupt_obey();
}
