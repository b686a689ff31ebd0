// Typed reading of a JSON settings file. The first failure is kept and later reads give harmless
// values, so that a reader is a plain list of reads with one test of `failed` at its end.
// A key whose value is null counts as absent.
#pragma once

#include "kernels/ops.h"
#include "weights/checkpoint/folder.h"

#include <jansson.h>

typedef struct {
  json_t *json;  // NULL: there is no such file, and every key is absent
  const char *file;
  Error *error;
  bool failed;
} Config;

enum { REQUIRED = -1 };  // in place of a fallback

// A missing file is not a failure. `file` must outlive the config.
Config config_open(const Folder *, const char *file, Error *);
// Frees the JSON, and says whether all went well.
bool config_close(Config *);

// An object inside `config`, to be closed with config_leave, which passes a failure up.
Config config_enter(Config *, json_t *object, const char *name);
void config_leave(Config *, const Config *inner);

void config_fail(Config *, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Fails with the key and its value, as something that xfrun does not implement.
void config_refuse(Config *, const char *key);
// Refuses each of the keys, a list that ends with NULL, unless it is false, 0 or empty.
void config_refuse_if_set(Config *, const char *const *keys);

// Gives the keys that are absent, but not those that are null, their values in `defaults`: a JSON
// object written with single quotes.
void config_assume(Config *, const char *defaults);

json_t *config_get(const Config *, const char *key);
// `value` as a whole number from `least` to `most`; `key` names it in the message.
int config_whole(Config *, const json_t *value, const char *key, int least, int most);
int config_size(Config *, const char *key, int fallback);   // 1 or more
int config_count(Config *, const char *key, int fallback);  // 0 or more
int32_t config_id(Config *, const char *key, int32_t fallback);
double config_number(Config *, const char *key, double fallback);
double config_positive(Config *, const char *key, double fallback);
bool config_flag(Config *, const char *key, bool fallback);
const char *config_string(Config *, const char *key, const char *fallback);
// By transformers' name for it.
Activation config_activation(Config *, const char *key, const char *fallback);
