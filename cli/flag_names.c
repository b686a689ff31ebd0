#include "cli/flag_names.h"

#include "cli/options.h"

#include <stdio.h>
#include <string.h>

static bool is_flag(const char *name) {
  for (int i = 0; i < OPTION_COUNT; i++)
    if (!strcmp(OPTIONS[i].name, name)) return true;
  return false;
}

void flags_show(char *message) {
  for (char *open = strchr(message, '`'), *close; open && (close = strchr(open + 1, '`'));) {
    char name[64];
    int length = (int)strcspn(open + 1, "=`");
    snprintf(name, sizeof name, "%.*s", length, open + 1);
    for (char *at = name; (at = strchr(at, '_'));) *at = '-';
    if (!is_flag(name)) {
      open = close;  // it may have been a stray one
      continue;
    }
    memmove(open + 2, open + 1, (size_t)(close - open - 1));
    open[0] = open[1] = '-';
    memcpy(open + 2, name, (size_t)length);
    if (open + 1 + length < close) open[2 + length] = ' ';
    open = strchr(close + 1, '`');
  }
}
