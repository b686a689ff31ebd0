// Added tokens are cut out of the text before the rest is tokenized. Four files can declare them,
// and the order here, which decides the ids of new ones, is the reference's.
#include "text/tokenizer/import/draft.h"

#include <stdlib.h>

// A token is a string, or an object with its "content" and flags.
static const char *token_text(const json_t *token) {
  return json_is_string(token) ? json_string_value(token) : field_text(token, "content", NULL);
}

const char *added_name(const Draft *draft, const char *key, const char *fallback) {
  const json_t *token = json_object_get(draft->config, key);
  return token ? token_text(token) : fallback;
}

int64_t added_find(const Draft *draft, const char *text) {
  if (!text) return -1;
  const json_t *entry = json_object_get(draft->added, text);
  if (entry) return json_integer_value(json_object_get(entry, "id"));
  return vocabulary_find(&draft->index, slice_of(text));
}

// `flags` may be NULL. A token that was added before keeps its id and takes the new flags.
static bool add(Draft *draft, const char *text, const json_t *flags, bool special, int64_t id) {
  if (!text || !*text) return true;
  if (id < 0) id = added_find(draft, text);
  if (id < 0) id = draft->next_id;
  if (id >= draft->next_id) draft->next_id = id + 1;
  const char *match = field_flag(flags, "normalized", !special) ? "normalized" : "raw";
  if (special && field_flag(draft->config, "split_special_tokens", false)) match = "never";
  json_t *entry = json_pack("{sI ss ss}", "id", (json_int_t)id, "text", text, "match", match);
  int status = json_object_set_new(draft->added, text, entry);
  static const char *const FLAGS[] = {"lstrip", "rstrip", "single_word"};
  for (size_t i = 0; !status && i < sizeof FLAGS / sizeof *FLAGS; i++)
    if (field_flag(flags, FLAGS[i], false)) status = json_object_set(entry, FLAGS[i], json_true());
  if (!status && special) status = json_object_set(entry, "special", json_true());
  return !status || FAIL_MEMORY(draft->error);
}

bool added_special(Draft *draft, const char *text, int64_t id) {
  return (id < 0 && json_object_get(draft->added, text)) || add(draft, text, NULL, true, id);
}

typedef struct {
  int64_t id;
  size_t order;
  const char *text;
  const json_t *flags;  // NULL for a token of added_tokens.json
} Declared;

static bool declare(Draft *draft, Text *list, double id, const char *text, const json_t *flags) {
  if (!(id >= 0 && id < MAX_TOKEN_IDS) || !text)
    return FAIL(draft->error, "an added token has no valid id or no text");
  Declared token = {(int64_t)id, list->length, text, flags};
  return text_add(list, &token, sizeof token, draft->error);
}

static int compare_declared(const void *a, const void *b) {
  const Declared *left = a, *right = b;
  if (left->id != right->id) return left->id < right->id ? -1 : 1;
  return (left->order > right->order) - (left->order < right->order);
}

static bool declare_from_file(Draft *draft, Text *list) {
  const json_t *tokens = json_object_get(draft->file, "added_tokens");
  for (size_t i = 0; i < json_array_size(tokens); i++) {
    const json_t *token = json_array_get(tokens, i);
    if (!declare(draft, list, field_number(token, "id", -1), token_text(token), token))
      return false;
  }
  return true;
}

static bool declare_all(Draft *draft, json_t *older, Text *list) {
  json_t *stated = json_object_get(draft->config, "added_tokens_decoder"), *value;
  const char *key;
  json_object_foreach(older, key, value) {
    if (!declare(draft, list, field_number(older, key, -1), key, NULL)) return false;
  }
  // A class starts from an empty tokenizer, so it misses what only tokenizer.json declares.
  if ((!stated || draft->follows_file) && !declare_from_file(draft, list)) return false;
  json_object_foreach(stated, key, value) {
    if (!declare(draft, list, strtod(key, NULL), token_text(value), value)) return false;
  }
  return true;
}

static bool add_declared(Draft *draft, const json_t *specials, bool trust_ids) {
  json_t *older = NULL;
  Text list = {0};
  bool ok = (json_object_get(draft->config, "added_tokens_decoder") ||
             draft_read_json(draft, "added_tokens.json", &older)) &&
            declare_all(draft, older, &list);
  Declared *tokens = (Declared *)list.bytes;
  size_t count = list.length / sizeof *tokens;
  if (count) qsort(tokens, count, sizeof *tokens, compare_declared);
  for (size_t i = 0; ok && i < count; i++) {
    // Being named as the end token or the like makes a token special. So does being listed, for
    // one whose file has no flags.
    const json_t *role = json_object_get(specials, tokens[i].text);
    bool special = field_flag(tokens[i].flags, "special", false) || json_is_true(role) ||
                   (role && !tokens[i].flags);
    ok = add(draft, tokens[i].text, tokens[i].flags, special, trust_ids ? tokens[i].id : -1);
  }
  free(list.bytes);
  json_decref(older);
  return ok;
}

// The special tokens in order, and by their text whether each has a role or is only listed.
typedef struct {
  json_t *tokens, *roles;
} Specials;

static bool note(Draft *draft, Specials *specials, json_t *token, bool has_role) {
  const char *text = token_text(token);
  if (!text || json_object_get(specials->roles, text)) return true;
  return (json_array_append(specials->tokens, token) == 0 &&
          json_object_set(specials->roles, text, json_boolean(has_role)) == 0) ||
         FAIL_MEMORY(draft->error);
}

static bool note_named(Draft *draft, Specials *specials, const SpecialNames *names) {
  const char *const keys[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                              "pad_token", "cls_token", "mask_token"};
  const char *const texts[] = {names->bos, names->eos, names->unk, names->sep,
                               names->pad, names->cls, names->mask};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    if (!json_object_get(draft->config, keys[i]) && texts[i] &&
        json_object_set_new(draft->config, keys[i], json_string(texts[i])) != 0)
      return FAIL_MEMORY(draft->error);
    if (!note(draft, specials, json_object_get(draft->config, keys[i]), true)) return false;
  }
  const char *key;
  json_t *token;
  json_object_foreach(draft->config, key, token) {
    const char *last = strrchr(key, '_');
    if (last && strcmp(last, "_token") == 0 && !note(draft, specials, token, true)) return false;
  }
  json_object_foreach(json_object_get(draft->config, "extra_special_tokens"), key, token) {
    if (!note(draft, specials, token, true)) return false;
  }
  return true;
}

// The configuration's list replaces the one that a class makes for itself.
static bool note_listed(Draft *draft, Specials *specials) {
  const json_t *list = json_object_get(draft->config, "extra_special_tokens");
  if (!json_is_array(list)) list = json_object_get(draft->config, "additional_special_tokens");
  if (!json_is_array(list)) list = draft->own_specials;
  for (size_t i = 0; i < json_array_size(list); i++)
    if (!note(draft, specials, json_array_get(list, i), false)) return false;
  return true;
}

bool added_gather(Draft *draft, const SpecialNames *names, bool trust_ids) {
  Specials specials = {json_array(), json_object()};
  draft->next_id = draft->index.size;
  bool ok = ((specials.tokens && specials.roles) || FAIL_MEMORY(draft->error)) &&
            note_named(draft, &specials, names) && note_listed(draft, &specials) &&
            add_declared(draft, specials.roles, trust_ids);
  for (size_t i = 0; ok && i < json_array_size(specials.tokens); i++) {
    const json_t *token = json_array_get(specials.tokens, i);
    const char *text = token_text(token);
    if (json_object_get(draft->added, text)) continue;
    bool special =
        json_is_true(json_object_get(specials.roles, text)) || field_flag(token, "special", true);
    ok = add(draft, text, token, special, -1);
  }
  json_decref(specials.tokens);
  json_decref(specials.roles);
  return ok;
}

bool added_finish(Draft *draft) {
  const char *text;
  json_t *entry;
  json_object_foreach(draft->added, text, entry) {
    if (!draft_append(draft, "added_tokens", "O", entry)) return false;
  }
  return true;
}
