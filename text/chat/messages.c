#include "text/chat/messages.h"

#include "base/names.h"
#include "text/tokenizer/guard.h"

#include <strings.h>

// Templates build control tokens from these, as in '<|' + role + '|>'. Any other role is text.
static const char *const ROLES[] = {"system",  "user",     "assistant", "tool",       "developer",
                                    "ipython", "function", "model",     "observation"};

static const char *known_role(const char *role) {
  for (size_t i = 0; role && i < sizeof ROLES / sizeof *ROLES; i++)
    if (strcasecmp(role, ROLES[i]) == 0) return ROLES[i];
  return NULL;
}

static const char *text_field(const json_t *object, const char *name) {
  return json_string_value(json_object_get(object, name));
}

uint8_t messages_author(const char *variable, int depth, const json_t *owner, const char *key) {
  enum { MESSAGE_FIELD = 2 };
  if (depth == 0 && name_ends_with(variable, "_token")) return BY_TEMPLATE;
  if (depth != MESSAGE_FIELD || !owner || strcmp(variable, "messages") != 0) return BY_USER;
  const json_t *role = json_object_get(owner, "role");
  const char *known = known_role(json_string_value(role));
  if (strcmp(key, "role") == 0 && known && strlen(known) == json_string_length(role))
    return BY_TEMPLATE;
  return known && strcmp(known, "assistant") == 0 ? BY_ASSISTANT : BY_USER;
}

static bool add_message(json_t *list, const json_t *message, bool raw, const Forms *forms,
                        Error *error) {
  if (!text_field(message, "role")) return FAIL(error, "it is not an object with a \"role\"");
  json_t *copy = json_deep_copy(message);
  if (json_array_append_new(list, copy) != 0) return FAIL_MEMORY(error);
  if (raw) return true;
  const char *role = known_role(text_field(message, "role"));
  if (role && json_object_set_new(copy, "role", json_string(role)) != 0) return FAIL_MEMORY(error);
  return forms_adapt(forms, copy, error);
}

static bool add_system(json_t *list, const Conversation *conversation, const Forms *forms,
                       Error *error) {
  const char *system = conversation->system;
  const char *first = text_field(json_array_get(conversation->messages, 0), "role");
  if (!system || (first && (!strcasecmp(first, "system") || !strcasecmp(first, "developer"))))
    return true;
  if (!utf8_is_valid(slice_of(system))) return FAIL_USAGE(error, "`system` is not UTF-8");
  json_t *message = json_pack("{ss ss}", "role", "system", "content", system);
  bool ok =
      message ? add_message(list, message, conversation->raw, forms, error) : FAIL_MEMORY(error);
  json_decref(message);
  return ok;
}

static bool check_lists(const Conversation *conversation, Error *error) {
  if (!json_array_size(conversation->messages))
    return FAIL(error, "\"messages\" must be a list of at least one message");
  const json_t *tools = conversation->tools;
  bool objects = !tools || json_is_array(tools) || json_is_null(tools);
  for (size_t i = 0; i < json_array_size(tools); i++)
    objects = objects && json_is_object(json_array_get(tools, i));
  return objects || FAIL(error, "\"tools\" must be a list of objects");
}

json_t *messages_prepare(const Conversation *conversation, const Forms *forms, Error *error) {
  json_t *list = json_array();
  bool ok = (list || FAIL_MEMORY(error)) && check_lists(conversation, error) &&
            add_system(list, conversation, forms, error);
  for (size_t i = 0; ok && i < json_array_size(conversation->messages); i++)
    ok = add_message(list, json_array_get(conversation->messages, i), conversation->raw, forms,
                     error) ||
         FAIL_IN(error, "message %zu", i + 1);
  if (ok) return list;
  json_decref(list);
  return NULL;
}
