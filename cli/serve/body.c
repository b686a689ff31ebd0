#include "cli/serve/body.h"

#include "base/names.h"
#include "cli/serve/params.h"

#include <stdlib.h>

enum { FORM_BUFFER = 1 << 16, LONGEST_NAME = 80 };

typedef struct {
  Exchange *exchange;
  char name[LONGEST_NAME + 1];  // of the field that is being read, or empty
  Text value;
  bool is_file;
  Error *error;
} Form;

static json_t *parse_json(Slice bytes, Error *error) {
  bytes = utf8_skip_mark(bytes);
  json_error_t problem;
  json_t *body = json_loadb(bytes.bytes, bytes.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
  if (json_is_object(body)) return body;
  if (body)
    (void)FAIL_USAGE(error, "the body must be a JSON object");
  else if (json_error_code(&problem) == json_error_numeric_overflow)
    (void)FAIL_USAGE(error, "a number is too large, at byte %d; integers are below 2^63",
                     problem.position);
  else
    (void)FAIL_USAGE(error, "the body is not JSON: %s, at byte %d", problem.text, problem.position);
  json_decref(body);
  return NULL;
}

bool body_read_json(Exchange *x, Text *upload, Error *error) {
  x->body = parse_json(text_slice(upload), error);
  params_drop_nulls(x->body);
  return x->body != NULL;
}

// PHP and OpenAI's client write a list's name with brackets.
static bool add_field(json_t *body, char *name, Slice text, Error *error) {
  if (!utf8_is_valid(slice_of(name))) return FAIL_USAGE(error, "a field's name is not UTF-8");
  if (!utf8_is_valid(text)) return FAIL_USAGE(error, "`%s` is not UTF-8", name);
  bool is_list = name_ends_with(name, "[]");
  if (is_list) name[strlen(name) - 2] = 0;
  json_t *value = json_stringn(text.bytes, text.length), *earlier = json_object_get(body, name);
  if (json_is_array(earlier))
    return json_array_append_new(earlier, value) == 0 || FAIL_MEMORY(error);
  if (earlier || is_list) value = json_pack("[O* o]", earlier, value);
  return json_object_set_new(body, name, value) == 0 || FAIL_MEMORY(error);
}

static bool end_field(Form *form) {
  Exchange *x = form->exchange;
  if (!*form->name) return true;
  if (!form->is_file) return add_field(x->body, form->name, text_slice(&form->value), form->error);
  if (x->file.bytes) return FAIL_USAGE(form->error, "`file` is given twice");
  x->file = form->value;
  form->value = (Text){0};
  return true;
}

// A value may be announced by an empty piece, so an offset of 0 alone does not begin a field.
static enum MHD_Result take_piece(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *filename, const char *type, const char *encoding,
                                  const char *bytes, uint64_t offset, size_t size) {
  (void)kind, (void)type, (void)encoding;
  Form *form = context;
  if (!name) return MHD_NO;
  if (!offset && (form->value.length || strncmp(form->name, name, LONGEST_NAME) != 0)) {
    if (!end_field(form)) return MHD_NO;
    snprintf(form->name, sizeof form->name, "%s", name);
    form->is_file = filename && !strcmp(name, "file");
    form->value.length = 0;
  }
  return text_add(&form->value, size ? bytes : "", size, form->error) ? MHD_YES : MHD_NO;
}

static bool read_parts(Exchange *x, Slice bytes, Error *error) {
  Form form = {x, .error = error};
  (void)FAIL_USAGE(error, "the body is no multipart form with the boundary of its Content-Type");
  struct MHD_PostProcessor *reader =
      MHD_create_post_processor(x->connection, FORM_BUFFER, take_piece, &form);
  if (!reader) return false;
  bool ok = MHD_post_process(reader, bytes.bytes, bytes.length) == MHD_YES;
  ok = MHD_destroy_post_processor(reader) == MHD_YES && ok && end_field(&form);
  free(form.value.bytes);
  return ok;
}

// libmicrohttpd's reader refuses an equals sign or a line break in a value, as `curl -d` sends
// them.
static bool read_pairs(Exchange *x, char *rest, Error *error) {
  for (char *at = rest; (at = strchr(at, '+'));) *at = ' ';
  while (rest) {
    char *value = strsep(&rest, "&"), *name = strsep(&value, "=");
    if (!*name) continue;
    MHD_http_unescape(name);
    Slice text = {value ? value : "", value ? MHD_http_unescape(value) : 0};
    if (!add_field(x->body, name, text, error)) return false;
  }
  return true;
}

static enum MHD_Result take_argument(void *context, enum MHD_ValueKind kind, const char *name,
                                     size_t name_size, const char *value, size_t size) {
  (void)kind, (void)name_size;
  Form *form = context;
  snprintf(form->name, sizeof form->name, "%s", name);
  return add_field(form->exchange->body, form->name, (Slice){size ? value : "", size}, form->error)
             ? MHD_YES
             : MHD_NO;
}

// `curl -d` calls any body a form, so JSON is told by its content.
bool body_read_form(Exchange *x, Text *upload, Error *error) {
  Slice bytes = text_slice(upload);
  x->body = json_object();
  error->fault = FAULT_NONE;
  MHD_get_connection_values_n(x->connection, MHD_GET_ARGUMENT_KIND, take_argument,
                              &(Form){x, .error = error});
  if (error->fault || !bytes.length) return !error->fault;
  const char *start = utf8_skip_mark(bytes).bytes;
  const char *type = MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, "Content-Type");
  if (type && strcasestr(type, "multipart/")) return read_parts(x, bytes, error);
  if (start[strspn(start, " \t\r\n")] != '{')
    return memchr(bytes.bytes, 0, bytes.length)
               ? FAIL_USAGE(error, "the body is neither JSON nor a form")
               : read_pairs(x, upload->bytes, error);
  json_t *fields = parse_json(bytes, error);
  bool ok = fields && (json_object_update_new(x->body, fields) == 0 || FAIL_MEMORY(error));
  params_drop_nulls(x->body);
  return ok;
}
