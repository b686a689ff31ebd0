#include "cli/report.h"

#include "base/machine.h"
#include "cli/flag_names.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 20, MESSAGE_SIZE = 2048 };
static const double REDRAW_SECONDS = 0.1;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_quiet, status_shown;
static double status_time;

void report_set_quiet(bool quiet) { is_quiet = quiet; }

// Messages quote file names and file contents, which must not end the line or drive the terminal.
static void replace_controls(char *text) {
  for (; *text; text++)
    if ((unsigned char)*text < ' ' || *text == 0x7f) *text = '?';
}

static void erase_status(void) {
  if (status_shown) fputs("\r\033[K", stderr);
  status_shown = false;
}

static void print_line(const char *kind, char *message) {
  flags_show(message);
  replace_controls(message);
  pthread_mutex_lock(&lock);
  erase_status();
  fprintf(stderr, "xfrun: %s%s\n", kind, message);
  pthread_mutex_unlock(&lock);
}

void report_note(const char *format, ...) {
  if (is_quiet) return;
  char message[MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  print_line("", message);
}

void report_warning(const char *format, ...) {
  char message[MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  print_line("warning: ", message);
}

ExitStatus report_error(const Error *error) {
  Error copy = *error;
  print_line("error: ", copy.message);
  return error->fault == FAULT_USAGE ? EXIT_USAGE : EXIT_FAILED;
}

static int terminal_columns(void) {
  struct winsize size;
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static int draw_bar(char *line, size_t size, double fraction) {
  if (fraction < 0) return 0;
  if (fraction > 1) fraction = 1;
  char bar[BAR_WIDTH + 1] = {0};
  memset(bar, '-', BAR_WIDTH);
  memset(bar, '#', (size_t)(fraction * BAR_WIDTH));
  return snprintf(line, size, "[%s] %3d%% ", bar, (int)(fraction * 100));
}

void report_status(double fraction, const char *format, ...) {
  if (is_quiet) return;
  pthread_mutex_lock(&lock);
  double now = machine_seconds();
  if (now - status_time >= REDRAW_SECONDS && isatty(STDERR_FILENO)) {
    char line[MESSAGE_SIZE];
    size_t used = (size_t)draw_bar(line, sizeof line, fraction);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, sizeof line - used, format, arguments);
    va_end(arguments);
    replace_controls(line);
    fprintf(stderr, "\r%.*s\033[K", terminal_columns() - 1, line);
    status_shown = true;
    status_time = now;
  }
  pthread_mutex_unlock(&lock);
}

void report_status_clear(void) {
  pthread_mutex_lock(&lock);
  erase_status();
  pthread_mutex_unlock(&lock);
}
