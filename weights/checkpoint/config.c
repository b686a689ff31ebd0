#include "weights/checkpoint/config.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_FILE_BYTES = 16 << 20, MAX_SIZE = 1 << 24 };

Config config_open(const Folder *folder, const char *file, Error *error) {
  Config config = {.file = file, .error = error};
  char path[PATH_MAX];
  bool found = false;
  config.failed = !folder_find(folder, file, path, &found, error);
  if (config.failed || !found) return config;
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size > MAX_FILE_BYTES) {
    config_fail(&config, "not a regular file of at most %d MB", MAX_FILE_BYTES >> 20);
    return config;
  }
  // Python writes integers of any size, so all numbers are read as reals.
  json_error_t fault;
  config.json = json_load_file(path, JSON_DECODE_INT_AS_REAL, &fault);
  if (!config.json) config_fail(&config, "line %d: %s", fault.line, fault.text);
  return config;
}

bool config_close(Config *config) {
  json_decref(config->json);
  config->json = NULL;
  return !config->failed;
}

Config config_enter(Config *config, json_t *object, const char *name) {
  if (object && !json_is_object(object)) config_fail(config, "%s must be an object", name);
  return (Config){object, config->file, config->error, config->failed};
}

void config_leave(Config *config, const Config *inner) { config->failed |= inner->failed; }

void config_fail(Config *config, const char *format, ...) {
  if (config->failed) return;
  char text[sizeof config->error->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  error_format(config->error, FAULT_FAILED, "%s: %s", config->file, text);
  config->failed = true;
}

void config_refuse(Config *config, const char *key) {
  const json_t *value = config_get(config, key);
  char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
  config_fail(config, "xfrun does not implement %s = %.80s", key, text ? text : "null");
  free(text);
}

void config_refuse_if_set(Config *config, const char *const *keys) {
  for (; *keys; keys++) {
    const json_t *value = config_get(config, *keys);
    if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
        json_array_size(value) || json_object_size(value))
      config_refuse(config, *keys);
  }
}

void config_assume(Config *config, const char *defaults) {
  if (config->failed) return;
  char *text = strdup(defaults);
  for (char *quote = text; quote && (quote = strchr(quote, '\''));) *quote = '"';
  json_t *values = text ? json_loads(text, JSON_DECODE_INT_AS_REAL, NULL) : NULL;
  if (json_object_update_missing(config->json, values) != 0)
    config->failed = !FAIL_MEMORY(config->error);
  json_decref(values);
  free(text);
}

json_t *config_get(const Config *config, const char *key) {
  json_t *value = json_object_get(config->json, key);
  return json_is_null(value) ? NULL : value;
}

int config_whole(Config *config, const json_t *value, const char *key, int least, int most) {
  double number = json_number_value(value);
  if (json_is_number(value) && number >= least && number <= most && number == floor(number))
    return (int)number;
  if (value)
    config_fail(config, "%s must be a whole number from %d to %d", key, least, most);
  else
    config_fail(config, "%s is missing", key);
  return least;
}

static int bounded(Config *config, const char *key, int least, int fallback) {
  const json_t *value = config_get(config, key);
  if (!value && fallback != REQUIRED) return fallback;
  return config_whole(config, value, key, least, MAX_SIZE);
}

int config_size(Config *config, const char *key, int fallback) {
  return bounded(config, key, 1, fallback);
}

int config_count(Config *config, const char *key, int fallback) {
  return bounded(config, key, 0, fallback);
}

int32_t config_id(Config *config, const char *key, int32_t fallback) {
  const json_t *value = config_get(config, key);
  return value ? config_whole(config, value, key, -1, INT32_MAX) : fallback;
}

double config_number(Config *config, const char *key, double fallback) {
  const json_t *value = config_get(config, key);
  if (json_is_number(value) && fabs(json_number_value(value)) < 1e30)
    return json_number_value(value);
  if (value) config_fail(config, "%s must be a number", key);
  return fallback;
}

double config_positive(Config *config, const char *key, double fallback) {
  double value = config_number(config, key, fallback);
  if (value > 0) return value;
  config_fail(config, "%s must be a number above 0", key);
  return 1;
}

bool config_flag(Config *config, const char *key, bool fallback) {
  const json_t *value = config_get(config, key);
  if (json_is_boolean(value)) return json_is_true(value);
  if (value) config_fail(config, "%s must be true or false", key);
  return fallback;
}

const char *config_string(Config *config, const char *key, const char *fallback) {
  const json_t *value = config_get(config, key);
  if (json_is_string(value)) return json_string_value(value);
  if (value) config_fail(config, "%s must be a string", key);
  return fallback;
}

Activation config_activation(Config *config, const char *key, const char *fallback) {
  static const struct {
    const char *name;
    Activation activation;
  } NAMES[] = {
      {"relu", ACTIVATION_RELU},
      {"gelu", ACTIVATION_GELU},
      {"gelu_python", ACTIVATION_GELU},
      {"gelu_new", ACTIVATION_GELU_TANH},
      {"gelu_fast", ACTIVATION_GELU_TANH},
      {"gelu_accurate", ACTIVATION_GELU_TANH},
      {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
      {"gelu_python_tanh", ACTIVATION_GELU_TANH},
      {"silu", ACTIVATION_SILU},
      {"swish", ACTIVATION_SILU},
  };
  const char *name = config_string(config, key, fallback);
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
    if (strcmp(name, NAMES[i].name) == 0) return NAMES[i].activation;
  config_fail(config, "xfrun does not implement the activation '%.80s'", name);
  return ACTIVATION_NONE;
}
