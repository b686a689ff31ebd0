// /languages, as LibreTranslate has it: each language, with those that it can be translated into.
#include "cli/json_values.h"
#include "cli/serve/routes.h"

static bool has(const xfrun_value *language, const char *side) {
  return xfrun_get_number(language, side, 0) != 0;
}

// `all` has an entry for each code, whose "targets" are an object's keys for now.
static void add_languages(json_t *all, const xfrun_value *list) {
  for (const xfrun_value *from = list->items; from < list->items + list->count; from++) {
    const char *code = xfrun_get_text(from, "code");
    if (!json_object_get(all, code))
      json_object_set_new(
          all, code,
          json_pack("{ss ss s{}}", "code", code, "name", xfrun_get_text(from, "name"), "targets"));
    json_t *targets = json_object_get(json_object_get(all, code), "targets");
    for (const xfrun_value *to = list->items; has(from, "from") && to < list->items + list->count;
         to++)
      if (has(to, "to") && strcmp(xfrun_get_text(to, "code"), code) != 0)
        json_object_set_new(targets, xfrun_get_text(to, "code"), json_true());
  }
}

static json_t *keys_of(json_t *object) {
  json_t *keys = json_array(), *value;
  const char *key;
  json_object_foreach(object, key, value) keys = json_appended(keys, json_string(key));
  return keys;
}

bool route_languages(Exchange *x, Error *error) {
  json_t *all = json_object(), *list = json_array(), *entry;
  for (const Served *model = x->server->models; model < x->server->models + x->server->model_count;
       model++) {
    const xfrun_value *languages =
        model->jobs[USE_TRANSLATE] ? xfrun_model_languages(model->setup.held, error) : NULL;
    if (languages && languages->count) add_languages(all, languages);
  }
  const char *code;
  json_object_foreach(all, code, entry) {
    json_object_set_new(entry, "targets", keys_of(json_object_get(entry, "targets")));
    list = json_appended(list, json_incref(entry));
  }
  json_decref(all);
  return exchange_write_json(x, list, error);
}
