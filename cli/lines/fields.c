#include "cli/lines/fields.h"

#include "base/names.h"
#include "base/text.h"
#include "cli/media/entry.h"
#include "cli/report.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_IGNORED = 20 };

// The proper name comes first, and an earlier one wins over a later.
static const char *const NAMES[][3] = {{"id"},
                                       {"text", "prompt", "input"},
                                       {"ids", "input_ids"},
                                       {"token_type_ids"},
                                       {"text_pair"},
                                       {"target"},
                                       {"messages"},
                                       {"tools"},
                                       {"system"},
                                       {"from", "source_lang", "src_lang"},
                                       {"to", "target_lang", "tgt_lang"}};

typedef struct {
  const char *name;  // NULL: the field is data
  int rank;          // 0 for the exact name
} Meaning;

// A mail's "From" and "To" are data. A word under a name that can only mean a language is taken
// for one, so that "to": "german" fails and is not translated into some other language.
static bool is_language(const Work *work, Meaning meaning, const json_t *value) {
  const char *code = json_string_value(value);
  if (!work->has_languages || !code) return work->has_languages && meaning.rank > 1;
  const char *rest = code + strspn(code, " ");
  while (islower((uint8_t)*rest) || (uint8_t)*rest > 127 || byte_is_one_of(*rest, "-_")) rest++;
  bool is_word = !rest[strspn(rest, " ")];
  return meaning.rank > 1 || (meaning.rank == 0 && is_word) ||
         xfrun_job_is_language(work->job, code);
}

static bool applies(const Work *work, Meaning meaning, const json_t *value) {
  const char *name = meaning.name;
  if (!strcmp(name, "from") || !strcmp(name, "to")) return is_language(work, meaning, value);
  if (work->reads_files) return !strcmp(name, "id");
  if (!strcmp(name, "target"))
    return work->options->command == COMMAND_SCORE && !work->options->target;
  if (!strcmp(name, "text_pair") || !strcmp(name, "token_type_ids")) return work->takes_pairs;
  return work->chats || (strcmp(name, "messages") != 0 && strcmp(name, "tools") != 0 &&
                         strcmp(name, "system") != 0);
}

static bool is_constraint(const char *name) {
  return !strcmp(name, "json_schema") || !strcmp(name, "regex") || !strcmp(name, "choice");
}

static Meaning find_meaning(const Work *work, const char *typed, const json_t *value) {
  if (work->reads_files && !strcmp(typed, "key")) return (Meaning){"id", 1};
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
    for (int j = 0; j < 3 && NAMES[i][j]; j++) {
      if (!names_alike(typed, NAMES[i][j])) continue;
      Meaning meaning = {NAMES[i][0], 2 * j + (strcmp(typed, NAMES[i][j]) != 0)};
      return applies(work, meaning, value) ? meaning : (Meaning){0};
    }
  xfrun_type type;
  const char *name = work->searches ? xfrun_search_setting(typed, &type) : NULL;
  if (name && work->options->command == COMMAND_TRANSLATE && is_constraint(name)) name = NULL;
  return (Meaning){name, name && strcmp(typed, name) != 0};
}

static void ignore(const Work *work, const char *typed) {
  Ignored *ignored = work->ignored;
  pthread_mutex_lock(&ignored->lock);
  if (json_object_size(ignored->names) <= MAX_IGNORED)
    (void)json_object_set_new(ignored->names, typed, json_null());
  pthread_mutex_unlock(&ignored->lock);
}

// `chosen` has, for each proper name, the best spelling so far.
static bool choose(const Work *work, json_t *record, const char *typed, json_t *chosen,
                   Error *error) {
  json_t *value = json_object_get(record, typed);
  bool names_file = work->reads_files && entry_reads_field(record, typed);
  Meaning meaning = names_file ? (Meaning){typed} : find_meaning(work, typed, value);
  const char *rival =
      meaning.name ? json_string_value(json_object_get(chosen, meaning.name)) : NULL;
  json_t *other = rival ? json_object_get(record, rival) : NULL;
  int lead = rival ? find_meaning(work, rival, other).rank - meaning.rank : 1;
  if (rival && !lead && !json_equal(value, other))
    return FAIL(error, "\"%.40s\" and \"%.40s\" are one field, with two values", rival, typed);
  if (!meaning.name || lead <= 0) {
    ignore(work, typed);
    return true;
  }
  if (rival) ignore(work, rival);
  return json_object_set_new(chosen, meaning.name, json_string(typed)) == 0 || FAIL_MEMORY(error);
}

json_t *fields_understand(const Work *work, json_t *record, Error *error) {
  json_t *fields = json_object(), *value;
  const char *name;
  bool ok = fields || FAIL_MEMORY(error);
  json_object_foreach(record, name, value) {
    if (ok && !json_is_null(value)) ok = choose(work, record, name, fields, error);
  }
  json_object_foreach(fields, name, value) {
    json_t *given = json_object_get(record, json_string_value(value));
    ok = ok && (json_object_set(fields, name, given) == 0 || FAIL_MEMORY(error));
  }
  if (ok) return fields;
  json_decref(fields);
  return NULL;
}

void fields_report_ignored(const Work *work) {
  json_t *all = work->ignored->names;
  // As JSON, so that a name cannot send control characters to a terminal.
  char *text = json_object_size(all) ? json_dumps(all, JSON_SORT_KEYS | JSON_EMBED) : NULL;
  for (char *at = text; at && (at = strstr(at, "\": null"));)
    memmove(at + 1, at + 7, strlen(at + 7) + 1);
  if (text)
    report_note("ignored fields: %.800s%s", text,
                json_object_size(all) > MAX_IGNORED ? " and perhaps more" : "");
  free(text);
}
