// The endings of names, and lists of names for messages.
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

// The last `size` bytes of a name, or all of a shorter one.
static inline const char *name_tail(const char *name, size_t size) {
  size_t length = strlen(name);
  return length > size ? name + length - size : name;
}

static inline bool name_ends_with(const char *name, const char *ending) {
  return strcmp(name_tail(name, strlen(ending)), ending) == 0;
}

// Takes the ending in either case, as suits the name of a file.
static inline bool path_ends_with(const char *path, const char *ending) {
  return strcasecmp(name_tail(path, strlen(ending)), ending) == 0;
}

// Whether a user who typed this meant `name`, which is in lower case with underscores, or NULL.
static inline bool names_alike(const char *typed, const char *name) {
  for (; name && *typed; typed++, name++)
    if ((*typed == '-' ? '_' : tolower((unsigned char)*typed)) != *name) return false;
  return name && !*name;
}

// Adds a name to a list that is separated by commas, as far as `size` allows.
static inline void names_add(char *list, size_t size, const char *name) {
  size_t used = strlen(list);
  snprintf(list + used, size - used, "%s%s", used ? ", " : "", name);
}
