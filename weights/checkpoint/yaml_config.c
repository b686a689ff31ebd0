#include "weights/checkpoint/yaml_config.h"

#include "base/word_list.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <yaml.h>

enum { MOST_BYTES = 1 << 20, DEEPEST = 32 };

typedef struct {
  yaml_parser_t parser;
  Config *config;
  json_t *anchors;
} Reader;

// Words and numbers are told apart as PyYAML does it, but for other bases than ten.
static json_t *scalar(const yaml_event_t *event) {
  Slice text = {(const char *)event->data.scalar.value, event->data.scalar.length};
  if (event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
    return json_stringn(text.bytes, text.length);
  if (!text.length || is_listed(text, "~ null Null NULL")) return json_null();
  if (is_listed(text, "true True TRUE yes Yes YES on On ON")) return json_true();
  if (is_listed(text, "false False FALSE no No NO off Off OFF")) return json_false();
  char *end;
  double number = strtod(text.bytes, &end);
  return !*end && isfinite(number) ? json_real(number) : json_stringn(text.bytes, text.length);
}

static json_t *read_value(Reader *, int depth);

static json_t *read_sequence(Reader *r, int depth) {
  json_t *list = json_array();
  for (json_t *item; list && (item = read_value(r, depth));)
    if (json_array_append_new(list, item) != 0) config_fail(r->config, "out of host memory");
  return list;
}

// Keys that are no strings name nothing that xfrun reads.
static json_t *read_mapping(Reader *r, int depth) {
  json_t *object = json_object();
  for (json_t *key; object && (key = read_value(r, depth)); json_decref(key)) {
    json_t *value = read_value(r, depth);
    const char *name = json_string_value(key);
    if (name && !strcmp(name, "<<")) config_fail(r->config, "xfrun does not implement merge keys");
    if (name && value && json_object_set(object, name, value) != 0)
      config_fail(r->config, "out of host memory");
    json_decref(value);
  }
  return object;
}

// An alias would let a short file stand for a huge tree, so only a scalar's has its value.
static json_t *follow_alias(Reader *r, const yaml_event_t *event) {
  json_t *value = json_object_get(r->anchors, (const char *)event->data.alias.anchor);
  return value ? json_incref(value) : json_string("an alias of a list or a mapping");
}

static json_t *value_of(Reader *r, const yaml_event_t *event, int depth) {
  if (event->type == YAML_ALIAS_EVENT) return follow_alias(r, event);
  if (event->type == YAML_SEQUENCE_START_EVENT) return read_sequence(r, depth + 1);
  if (event->type == YAML_MAPPING_START_EVENT) return read_mapping(r, depth + 1);
  json_t *value = scalar(event);
  if (value && event->data.scalar.anchor)
    json_object_set(r->anchors, (const char *)event->data.scalar.anchor, value);
  return value;
}

// NULL at the end of what holds it, or after a failure.
static json_t *read_value(Reader *r, int depth) {
  yaml_event_t event;
  if (depth > DEEPEST) config_fail(r->config, "it is nested more than %d deep", DEEPEST);
  if (!r->config->failed && !yaml_parser_parse(&r->parser, &event))
    config_fail(r->config, "line %zu: %s", r->parser.problem_mark.line + 1,
                r->parser.problem ? r->parser.problem : "out of host memory");
  if (r->config->failed) return NULL;
  yaml_event_type_t type = event.type;
  bool is_value = type == YAML_ALIAS_EVENT || type == YAML_SCALAR_EVENT ||
                  type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
  json_t *value = is_value ? value_of(r, &event, depth) : NULL;
  if (is_value && !value) config_fail(r->config, "out of host memory");
  yaml_event_delete(&event);
  return type == YAML_STREAM_START_EVENT || type == YAML_DOCUMENT_START_EVENT ? read_value(r, depth)
                                                                              : value;
}

Config config_open_yaml(const Folder *folder, const char *file, Error *error) {
  Config config = {.file = file, .error = error};
  char path[PATH_MAX];
  struct stat status;
  config.failed = !folder_find(folder, file, path, NULL, error);
  bool fits = !config.failed && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
              status.st_size <= MOST_BYTES;
  FILE *in = fits ? fopen(path, "rbe") : NULL;
  if (!in) {
    config_fail(&config, "not a readable, regular file of at most 1 MB");
    return config;
  }
  Reader reader = {.config = &config, .anchors = json_object()};
  if (!yaml_parser_initialize(&reader.parser) || !reader.anchors)
    config_fail(&config, "out of host memory");
  else
    yaml_parser_set_input_file(&reader.parser, in);
  config.json = read_value(&reader, 0);
  if (!json_is_object(config.json)) config_fail(&config, "it must be a mapping of keys to values");
  yaml_parser_delete(&reader.parser);
  json_decref(reader.anchors);
  fclose(in);
  return config;
}
