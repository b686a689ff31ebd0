#include "cli/serve/openai/logprobs.h"

#include "base/text.h"
#include "cli/json_values.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_RIVALS = 20 };
static const double IMPOSSIBLE = -9999;  // JSON has no infinity

typedef struct {
  int32_t id;
  double logprob;  // NAN for a prompt's first token
} Scored;

typedef struct {
  const Ask *ask;
  xfrun_model *model;
  json_t *lists;
  json_int_t offset;  // in characters
  Error *error;
} Writer;

static json_t *number(double logprob) {
  return isnan(logprob) ? json_null() : json_real(fmax(logprob, IMPOSSIBLE));
}

// A token that is part of a character is written as its bytes.
static json_t *spell(const xfrun_value *token) {
  json_t *whole = json_stringn(token->text, token->count);
  char *text = whole ? NULL : malloc(sizeof "bytes:" + 4 * token->count);
  if (!text) return whole;
  char *end = stpcpy(text, "bytes:");
  for (size_t i = 0; i < token->count; i++)
    end += snprintf(end, sizeof "\\x00", "\\x%02x", (uint8_t)token->text[i]);
  whole = json_string(text);
  free(text);
  return whole;
}

static json_t *chat_entry(Writer *w, Scored scored) {
  xfrun_value token;
  if (!xfrun_model_token(w->model, scored.id, &token, w->error)) return NULL;
  json_t *bytes = json_array();
  for (size_t i = 0; i < token.count; i++)
    bytes = json_appended(bytes, json_integer((uint8_t)token.text[i]));
  return json_pack("{so so so}", "token", spell(&token), "logprob", number(scored.logprob), "bytes",
                   bytes);
}

static void append(Writer *w, const char *list, json_t *value) {
  json_array_append_new(json_object_get(w->lists, list), value);
}

static bool add_to_chat(Writer *w, Scored own, const Scored *rivals, size_t count) {
  json_t *entry = chat_entry(w, own), *top = json_array();
  for (size_t i = 0; i < count; i++) top = json_appended(top, chat_entry(w, rivals[i]));
  json_object_set_new(entry, "top_logprobs", top);
  append(w, "content", entry);
  return entry && top;
}

// Two tokens may be spelt alike, and then the likelier stands.
static bool add_rival(Writer *w, json_t *top, Scored rival) {
  xfrun_value token;
  if (!xfrun_model_token(w->model, rival.id, &token, w->error)) return false;
  json_t *key = spell(&token);
  if (!json_object_getn(top, json_string_value(key), json_string_length(key)))
    json_object_setn_new(top, json_string_value(key), json_string_length(key),
                         number(rival.logprob));
  json_decref(key);
  return true;
}

static bool add_to_completion(Writer *w, Scored own, const Scored *rivals, size_t count) {
  xfrun_value token;
  if (!xfrun_model_token(w->model, own.id, &token, w->error)) return false;
  json_t *top = isnan(own.logprob) ? json_null() : json_object();
  append(w, "tokens", spell(&token));
  append(w, "token_logprobs", number(own.logprob));
  append(w, "top_logprobs", top);
  append(w, "text_offset", json_integer(w->offset));
  for (size_t i = 0; i < token.count; i++) w->offset += !utf8_continues(token.text[i]);
  for (size_t i = 0; i < count; i++)
    if (!add_rival(w, top, rivals[i])) return false;
  return isnan(own.logprob) || add_rival(w, top, own);
}

static Scored read_rival(const xfrun_value *rival) {
  return (Scored){(int32_t)xfrun_get_number(rival, "id", 0),
                  xfrun_get_number(rival, "logprob", IMPOSSIBLE)};
}

static bool add_prompt(Writer *w, const Echo *echo) {
  const xfrun_value *scores = xfrun_get(echo->scored, "token_scores"),
                    *best = xfrun_get(echo->scored, "best");
  for (size_t i = 0; i < echo->ids->count; i++) {
    Scored own = {echo->ids->ids[i], i ? scores->floats[i - 1] : NAN},
           rival = i ? read_rival(&best->items[i - 1]) : own;
    if (!add_to_completion(w, own, &rival, i && w->ask->top)) return false;
  }
  return true;
}

// A chat's list leaves the end token out. In a completion's, lm-eval counts on one for each step.
static bool add_output(Writer *w, const xfrun_value *hypothesis) {
  const xfrun_value *ids = xfrun_get(hypothesis, "ids"),
                    *scores = xfrun_get(hypothesis, "token_scores"),
                    *tops = xfrun_get(hypothesis, "top_logprobs");
  size_t count = MIN(ids->count, scores->count);
  if (count && w->ask->chats && !strcmp(xfrun_get_text(hypothesis, "finish"), "eos")) count--;
  for (size_t i = 0; i < count; i++) {
    Scored own = {ids->ids[i], scores->floats[i]}, rivals[MOST_RIVALS];
    size_t listed = MIN(tops->items[i].count, (size_t)MIN(w->ask->top, MOST_RIVALS));
    for (size_t j = 0; j < listed; j++) rivals[j] = read_rival(&tops->items[i].items[j]);
    if (!(w->ask->chats ? add_to_chat : add_to_completion)(w, own, rivals, listed)) return false;
  }
  return true;
}

json_t *logprobs_write(const Ask *ask, xfrun_model *model, const xfrun_value *hypothesis,
                       const Echo *echo, Error *error) {
  Writer w = {ask, model,
              ask->chats ? json_pack("{s[] sn}", "content", "refusal")
                         : json_pack("{s[] s[] s[] s[]}", "tokens", "token_logprobs",
                                     "top_logprobs", "text_offset"),
              .error = error};
  if ((!echo || add_prompt(&w, echo)) && (!hypothesis || add_output(&w, hypothesis)))
    return w.lists;
  json_decref(w.lists);
  return NULL;
}
