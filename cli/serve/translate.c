// /translate, as LibreTranslate has it.
#include "cli/json_values.h"
#include "cli/serve/params.h"
#include "cli/serve/routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_ALTERNATIVES = 15 };

typedef struct {
  Exchange *x;
  const json_t *texts;
  const char *from, *to;  // `from` is NULL for "auto"
  int alternatives;
  xfrun_settings *settings;
  xfrun_document **documents;  // one for each text, if they are HTML
} Translation;

// For each text, or NULL where the reply has none.
typedef struct {
  json_t *texts, *alternatives, *warnings;
} Columns;

// Alternatives are the next best of the same search.
static bool widen_search(Translation *t, Error *error) {
  char count[16], beams[16];
  snprintf(count, sizeof count, "%d", t->alternatives + 1);
  snprintf(beams, sizeof beams, "%d",
           MAX(t->alternatives + 1, (int)xfrun_get_number(xfrun_job_facts(t->x->job), "rows", 1)));
  xfrun_job_close(t->x->job);
  t->x->job =
      xfrun_set(t->settings, "n_best", count, error) && xfrun_set(t->settings, "beam", beams, error)
          ? xfrun_job_derive(t->x->model->jobs[USE_TRANSLATE], t->settings, error)
          : NULL;
  return t->x->job != NULL;
}

// Counts the models with an encoder, or those without, that have the pair, and takes the first.
static int find_translators(Translation *t, bool encodes, Error *error) {
  Exchange *x = t->x;
  int count = 0;
  for (Served *model = x->server->models;
       model < x->server->models + x->server->model_count && !(count && t->from); model++) {
    if (!served_is_for(model, USE_TRANSLATE) ||
        (served_fact(model, USE_TRANSLATE, "has_encoder") != 0) != encodes)
      continue;
    xfrun_job *job = xfrun_job_derive(model->jobs[USE_TRANSLATE], t->settings, error);
    if (job && !count++) {
      xfrun_job_close(x->job);
      x->job = job;
      x->model = model;
    } else {
      xfrun_job_close(job);
    }
  }
  return count;
}

// Nothing here detects a language, so "auto" must leave no choice between translation models.
static bool choose_translator(Translation *t, Error *error) {
  Exchange *x = t->x;
  if (json_string_length(json_object_get(x->body, "model"))) {
    if (!exchange_choose_model(x, USE_TRANSLATE, error)) return false;
    return (x->job = xfrun_job_derive(x->model->jobs[USE_TRANSLATE], t->settings, error));
  }
  if (find_translators(t, true, error) == 1 || find_translators(t, false, error)) return true;
  if (!t->from)
    return FAIL_USAGE(error,
                      "`source` is auto, but no model here both detects a language and "
                      "translates into '%.40s': name the source",
                      t->to);
  return FAIL_USAGE(error, "no model here translates from '%.40s' to '%.40s'; see /languages",
                    t->from, t->to);
}

static bool add_texts(Translation *t, Error *error) {
  Exchange *x = t->x;
  if (!exchange_admit(x, param_count(t->texts), error)) return false;
  for (size_t i = 0; i < param_count(t->texts); i++) {
    xfrun_value input[] = {param_as_input("text", param_item(t->texts, i)),
                           {"number", XFRUN_INTEGER, .number = exchange_draw(x)}};
    if (!exchange_add_task(x, xfrun_task_create(x->job, input, 2, NULL, error))) return false;
  }
  return true;
}

static bool add_documents(Translation *t, Error *error) {
  size_t count = param_count(t->texts), tasks = 0;
  if (count > (size_t)t->x->server->limits.queue) return exchange_admit(t->x, count, error);
  t->documents = (xfrun_document **)calloc(count + 1, sizeof(xfrun_document *));
  if (!t->documents) return FAIL_MEMORY(error);
  for (size_t i = 0; i < count; i++) {
    xfrun_value html = param_as_input("text", param_item(t->texts, i));
    t->documents[i] = xfrun_document_open("html", html.text, html.count, t->settings, error);
    if (!t->documents[i]) return FAIL_IN(error, "`q`");
    tasks += xfrun_document_count(t->documents[i]);
  }
  if (!exchange_admit(t->x, tasks, error)) return false;
  for (size_t i = 0; i < count; i++)
    for (size_t j = 0; j < xfrun_document_count(t->documents[i]); j++)
      if (!exchange_add_task(t->x, xfrun_document_task(t->documents[i], j, t->x->job, error)))
        return false;
  return true;
}

static const xfrun_value *take_result(Exchange *x, size_t index, json_t *warnings, Error *error) {
  const xfrun_value *result = exchange_result(x, index, error);
  if (!result) return NULL;
  const xfrun_task *task = x->order.tasks[index];
  const xfrun_value *doubts = xfrun_get(result, "warnings");
  for (size_t i = 0; doubts && i < doubts->count; i++)
    json_array_append_new(warnings, json_of_value(&doubts->items[i]));
  if (xfrun_task_count(task, "truncated") + xfrun_task_count(task, "cut_short") > 0)
    json_array_append_new(warnings, json_string("a limit on length has cut the text short"));
  exchange_count_tokens(x, xfrun_task_count(task, "input_tokens"),
                        xfrun_task_count(task, "output_tokens"));
  return result;
}

static const xfrun_value *render(Translation *t, xfrun_document *document, size_t *task,
                                 json_t *warnings, Error *error) {
  for (size_t i = 0; i < xfrun_document_count(document); i++, ++*task)
    if (!take_result(t->x, *task, warnings, error) ||
        !xfrun_document_take(document, i, t->x->order.tasks[*task], error))
      return NULL;
  return xfrun_document_render(document, error);
}

static bool fill_columns(Translation *t, Columns *columns, Error *error) {
  bool warns = false;
  for (size_t i = 0, task = 0; i < param_count(t->texts); i++) {
    json_t *warnings = json_array(), *others = json_array();
    json_array_append_new(columns->warnings, warnings);
    json_array_append_new(columns->alternatives, others);
    const xfrun_value *result = t->documents ? render(t, t->documents[i], &task, warnings, error)
                                             : take_result(t->x, i, warnings, error);
    if (!result) return false;
    json_array_append_new(columns->texts,
                          json_of_value(t->documents ? result : xfrun_get(result, "text")));
    const xfrun_value *all = t->documents ? NULL : xfrun_get(result, "hypotheses");
    for (size_t rank = 1; all && rank < all->count; rank++)
      json_array_append_new(others, json_of_value(xfrun_get(&all->items[rank], "text")));
    warns |= json_array_size(warnings) > 0;
  }
  if (!warns) json_array_clear(columns->warnings);
  return true;
}

// Clients that ask for "auto" expect this. It is the model's one source language, with no
// confidence.
static json_t *assumed_languages(const Translation *t) {
  const xfrun_value *list =
      t->from ? NULL : xfrun_model_languages(t->x->model->setup.held, &(Error){0});
  const char *code = NULL;
  for (size_t i = 0; list && i < list->count; i++) {
    const char *own = xfrun_get_text(&list->items[i], "code");
    if (xfrun_get_number(&list->items[i], "from", 0) == 0) continue;
    if (code && strcmp(code, own) != 0) return NULL;
    code = own;
  }
  json_t *all = code ? json_array() : NULL;
  for (size_t i = 0; code && i < param_count(t->texts); i++)
    all = json_appended(all, json_pack("{si ss}", "confidence", 0, "language", code));
  return all;
}

// As `q` is: a list, or its one item.
static json_t *shaped(const Translation *t, json_t *column) {
  return json_is_array(t->texts) ? column : json_array_get(column, 0);
}

static bool write_reply(Translation *t, Error *error) {
  Columns c = {json_array(), json_array(), json_array()};
  json_t *assumed = assumed_languages(t);
  bool ok = fill_columns(t, &c, error) &&
            exchange_write_json(
                t->x,
                json_pack("{sO sO* sO* sO*}", "translatedText", shaped(t, c.texts), "alternatives",
                          t->alternatives ? shaped(t, c.alternatives) : NULL, "detectedLanguage",
                          shaped(t, assumed), "warnings",
                          json_array_size(c.warnings) ? shaped(t, c.warnings) : NULL),
                error);
  json_decref(c.texts);
  json_decref(c.alternatives);
  json_decref(c.warnings);
  json_decref(assumed);
  return ok;
}

static bool read_request(Translation *t, const char **format, Error *error) {
  const json_t *body = t->x->body;
  if (!params_check(body, "q source target format alternatives api_key secret model", false,
                    error) ||
      !param_string(body, "source", &t->from, error) ||
      !param_string(body, "target", &t->to, error) ||
      !param_word(body, "format", "text html", format, error) ||
      !param_integer(body, "alternatives", 0, MOST_ALTERNATIVES, &t->alternatives, error))
    return false;
  for (size_t i = 0; i < param_count(t->texts); i++)
    if (!json_is_string(param_item(t->texts, i)))
      return FAIL_USAGE(error, "`q` takes a string, or a list of strings");
  if (!t->from || !*t->from) return FAIL_USAGE(error, "`source` is missing");
  if (!t->to || !*t->to) return FAIL_USAGE(error, "`target` is missing");
  if (!strcmp(t->from, "auto")) t->from = NULL;
  return true;
}

bool route_translate(Exchange *x, Error *error) {
  Translation t = {x, json_object_get(x->body, "q")};
  const char *format = "text";
  if (!read_request(&t, &format, error)) return false;
  if (t.from && !strcmp(t.from, t.to))
    return exchange_write_json(x, json_pack("{sO}", "translatedText", t.texts), error);
  bool is_html = !strcmp(format, "html");
  bool ok = (t.settings = xfrun_settings_create(error)) &&
            (!t.from || xfrun_set(t.settings, "from", t.from, error)) &&
            xfrun_set(t.settings, "to", t.to, error) && choose_translator(&t, error) &&
            (is_html || !t.alternatives || widen_search(&t, error)) &&
            (is_html ? add_documents : add_texts)(&t, error) && exchange_run(x, error) &&
            write_reply(&t, error);
  for (size_t i = 0; t.documents && t.documents[i]; i++) xfrun_document_close(t.documents[i]);
  free((void *)t.documents);
  xfrun_settings_free(t.settings);
  return ok;
}
