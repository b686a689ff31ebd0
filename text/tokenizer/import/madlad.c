#include "text/tokenizer/import/madlad.h"

// The vocabulary also has tasks, such as "<2translate>".
static bool is_language_token(Slice token) {
  if (token.length > 24 || !slice_starts_with(token, slice_of("<2")) ||
      token.bytes[token.length - 1] != '>')
    return false;
  size_t end = 2;
  while (token.bytes[end] >= 'a' && token.bytes[end] <= 'z') end++;
  return (end == 4 || end == 5) && strchr("_->", token.bytes[end]);
}

bool madlad_find_languages(Draft *draft) {
  json_t *list = json_array();
  bool ok = list != NULL;
  for (int32_t id = 0; ok && id < draft->index.size; id++) {
    Slice token = vocabulary_token(&draft->index, id);
    if (!is_language_token(token)) continue;
    json_t *entry =
        json_pack("{ss% ss% si ss%+}", "code", token.bytes + 2, token.length - 3, "token",
                  token.bytes, token.length, "id", id, "prefix", token.bytes, token.length, " ");
    ok = json_array_append_new(list, entry) == 0;
  }
  ok = (ok || FAIL_MEMORY(draft->error)) &&
       (json_array_size(list) < 2 ||
        draft_set(draft, "languages", "{ss sO}", "use", "tag", "list", list));
  json_decref(list);
  return ok;
}
