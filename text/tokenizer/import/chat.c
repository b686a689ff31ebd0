// Chat templates, and the special tokens that they read by name.
#include "text/tokenizer/import/draft.h"

#include "base/names.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#define FOLDER "additional_chat_templates"
#define EXTENSION ".jinja"

static bool read_file(Draft *draft, const char *file, Slice name, json_t *templates) {
  Slice source;
  if (!draft_has(draft, file)) return true;
  if (!draft_read(draft, file, &source)) return false;
  if (!utf8_is_valid(source) || !utf8_is_valid(name)) return FAIL(draft->error, "not UTF-8");
  char key[NAME_MAX + 1];
  snprintf(key, sizeof key, "%.*s", (int)name.length, name.bytes);
  json_t *text = json_stringn(source.length ? source.bytes : "", source.length);
  return json_object_set_new(templates, key, text) == 0 || FAIL_MEMORY(draft->error);
}

static int is_template(const struct dirent *entry) {
  return name_ends_with(entry->d_name, EXTENSION);
}

static bool read_files(Draft *draft, json_t *templates) {
  char path[2 * PATH_MAX];
  struct dirent **entries = NULL;
  snprintf(path, sizeof path, "%s/" FOLDER, draft->folder);
  int count = draft->folder[0] ? scandir(path, &entries, is_template, alphasort) : 0;
  bool ok = read_file(draft, "chat_template" EXTENSION, slice_of("default"), templates);
  for (int i = 0; i < count; i++) {
    const char *file = entries[i]->d_name;
    snprintf(path, sizeof path, FOLDER "/%s", file);
    ok = ok && read_file(draft, path, (Slice){file, strlen(file) - strlen(EXTENSION)}, templates);
    free(entries[i]);
  }
  free(entries);
  return ok;
}

static bool keep(Draft *draft, json_t *templates, const char *name, json_t *source) {
  if (!name || !json_is_string(source))
    return FAIL(draft->error, "chat_template is neither a text nor a list of named ones");
  return json_object_set(templates, name, source) == 0 || FAIL_MEMORY(draft->error);
}

// The field is one template, a list of {"name", "template"}, or an object of them by name.
static bool read_field(Draft *draft, const json_t *settings, json_t *templates) {
  json_t *field = json_object_get(settings, "chat_template"), *entry;
  if (!field || json_is_null(field)) return true;
  if (!json_is_array(field) && !json_is_object(field))
    return keep(draft, templates, "default", field);
  size_t index;
  json_array_foreach(field, index, entry) {
    if (!keep(draft, templates, field_text(entry, "name", NULL),
              json_object_get(entry, "template")))
      return false;
  }
  const char *name;
  json_object_foreach(field, name, entry) {
    if (!keep(draft, templates, name, entry)) return false;
  }
  return true;
}

// The first place that has any counts. The last two are those of a model that also reads images.
static bool read_templates(Draft *draft, json_t *templates) {
  static const char *const PLACES[] = {"tokenizer_config.json", "processor_config.json",
                                       "chat_template.json"};
  bool ok = read_files(draft, templates);
  for (size_t i = 0; ok && !json_object_size(templates) && i < sizeof PLACES / sizeof *PLACES;
       i++) {
    json_t *settings;
    ok = draft_read_json(draft, PLACES[i], &settings) && read_field(draft, settings, templates);
    json_decref(settings);
  }
  return ok && (json_object_size(templates) || read_field(draft, draft->config, templates));
}

static bool name_tokens(Draft *draft, json_t *named, bool by_suffix, json_t *tokens) {
  const char *name;
  json_t *token;
  json_object_foreach(named, name, token) {
    json_t *text = json_is_object(token) ? json_object_get(token, "content") : token;
    if (!json_is_string(text) || (by_suffix && !name_ends_with(name, "_token"))) continue;
    if (json_object_set(tokens, name, text) != 0) return FAIL_MEMORY(draft->error);
  }
  return true;
}

// A model must still generate if its template is damaged, so that is only noted, for chat to say.
static bool note_damage(Draft *draft, json_t *chat) {
  const char *slash = strrchr(draft->path, '/');
  if (slash) error_prepend(draft->error, "%s", slash + 1);
  Text message = {0};
  Error damage = *draft->error;
  bool ok = damage.fault != FAULT_MEMORY &&
            text_add_repaired(&message, slice_of(damage.message), draft->error) &&
            (json_object_set_new(chat, "damage", json_string(message.bytes)) == 0 ||
             FAIL_MEMORY(draft->error));
  free(message.bytes);
  return ok;
}

bool chat_files_read(Draft *draft) {
  json_t *templates = json_object(), *tokens = json_object();
  json_t *chat = json_pack("{so so}", "templates", templates, "tokens", tokens);
  if (!chat) return FAIL_MEMORY(draft->error);
  bool ok =
      (read_templates(draft, templates) || note_damage(draft, chat)) &&
      name_tokens(draft, draft->config, true, tokens) &&
      name_tokens(draft, json_object_get(draft->config, "extra_special_tokens"), false, tokens) &&
      ((draft->chat = json_dumps(chat, JSON_COMPACT)) || FAIL_MEMORY(draft->error));
  json_decref(chat);
  return ok;
}
