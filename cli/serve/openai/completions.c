// /v1/chat/completions and /v1/completions.
#include "cli/serve/openai/completions.h"

#include "cli/serve/openai/events.h"
#include "cli/serve/params.h"
#include "cli/serve/routes.h"

#include <stdlib.h>

// A prompt as a task's input, and for `echo` in its other form too: text for ids, ids for text.
typedef struct {
  xfrun_value given;
  int32_t *ids;
  xfrun_task *other;
  Echo echo;
} Prompt;

// A list of ids is one prompt.
static bool is_one_prompt(const json_t *prompts) {
  return json_is_number(json_array_get(prompts, 0));
}

static bool read_ids(Prompt *prompt, const json_t *list, Error *error) {
  size_t count = json_array_size(list);
  if (!(prompt->ids = calloc(count + 1, sizeof *prompt->ids))) return FAIL_MEMORY(error);
  prompt->given = (xfrun_value){"ids", XFRUN_IDS, count, .ids = prompt->ids};
  bool sound = count > 0;
  for (size_t i = 0; sound && i < count; i++) {
    json_int_t id = json_integer_value(json_array_get(list, i));
    sound = json_is_integer(json_array_get(list, i)) && id >= 0 && id <= INT32_MAX;
    prompt->ids[i] = (int32_t)id;
  }
  return sound ||
         FAIL_USAGE(error, "`prompt` takes a string, a list of token ids, or a list of those");
}

static bool open_prompt(Exchange *x, size_t index, Prompt *prompt, Error *error) {
  const json_t *all = json_object_get(x->body, "prompt"),
               *own = is_one_prompt(all) ? all : param_item(all, index);
  bool is_text = json_is_string(own);
  *prompt = (Prompt){.given = param_as_input("text", own)};
  if (!is_text && !read_ids(prompt, own, error)) return false;
  if (!((Completion *)x->state)->ask.echoes) return true;
  Use use = is_text ? USE_TOKENIZE : USE_DETOKENIZE;
  if (!x->model->jobs[use]) return *error = x->model->refusals[use], false;
  prompt->other = xfrun_task_create(x->model->jobs[use], &prompt->given, 1, NULL, error);
  const xfrun_value *other = prompt->other ? xfrun_task_read(prompt->other, error) : NULL;
  if (!other) return false;
  prompt->echo = is_text ? (Echo){&prompt->given, xfrun_get(other, "ids")}
                         : (Echo){xfrun_get(other, "text"), &prompt->given};
  return true;
}

static void close_prompt(Prompt *prompt) {
  xfrun_task_free(prompt->other);
  free(prompt->ids);
}

static bool add_task(Exchange *x, size_t index, bool scores, Error *error) {
  const Ask *ask = &((Completion *)x->state)->ask;
  Prompt prompt;
  bool ok = open_prompt(x, index, &prompt, error);
  if (ok) {
    // With a seed, each prompt draws as it would alone.
    double number = json_object_get(x->body, "seed") ? 1 : exchange_draw(x);
    xfrun_value input[] = {scores ? *prompt.echo.ids : prompt.given,
                           {"number", XFRUN_INTEGER, .number = number},
                           {"streams", XFRUN_FLAG, .number = ask_trickles(ask)},
                           {"best", XFRUN_FLAG, .number = scores}};
    ok = exchange_add_task(
        x, xfrun_task_create(scores ? x->model->jobs[USE_SCORE] : x->job, input, 4, NULL, error));
  }
  close_prompt(&prompt);
  return ok;
}

static bool add_tasks(Exchange *x, Error *error) {
  const Completion *c = x->state;
  const Ask *ask = &c->ask;
  const xfrun_job *base = x->model->jobs[USE_GENERATE];
  if (ask->echoes && served_fact(x->model, USE_GENERATE, "has_encoder") != 0)
    return FAIL_USAGE(error, "`echo` is for a model that continues its prompt");
  bool scores = ask->echoes && ask->top >= 0;
  if (scores && !x->model->jobs[USE_SCORE]) return *error = x->model->refusals[USE_SCORE], false;
  xfrun_settings *settings = ask_settings(ask, error);
  x->job = settings ? xfrun_job_derive(base, settings, error) : NULL;
  xfrun_settings_free(settings);
  bool ok = x->job || ask_blame(ask, error);
  for (size_t i = 0; ok && !ask->only_echoes && i < c->prompts; i++)
    ok = add_task(x, i, false, error);
  for (size_t i = 0; ok && scores && i < c->prompts; i++) ok = add_task(x, i, true, error);
  return ok;
}

static bool answer_prompt(Exchange *x, size_t index, Answer *answer, Error *error) {
  const Completion *c = x->state;
  const Ask *ask = &c->ask;
  xfrun_model *model = x->model->setup.held;
  xfrun_task *task = ask->only_echoes ? NULL : x->order.tasks[index];
  if (task && !exchange_result(x, index, error)) return false;
  if (!ask->echoes) return answer_add(answer, ask, model, task, NULL, error);
  Prompt prompt;
  bool ok = open_prompt(x, index, &prompt, error) &&
            (ask->top < 0 || (prompt.echo.scored = exchange_result(
                                  x, x->order.count - c->prompts + index, error))) &&
            answer_add(answer, ask, model, task, &prompt.echo, error);
  close_prompt(&prompt);
  return ok;
}

bool completion_answer(Exchange *x, Answer *answer, Error *error) {
  *answer = (Answer){json_array()};
  for (size_t i = 0; i < ((Completion *)x->state)->prompts; i++)
    if (!answer_prompt(x, i, answer, error)) return false;
  exchange_count_tokens(x, (double)answer->input_tokens, (double)answer->output_tokens);
  return true;
}

static bool begin(Exchange *x, Use use, size_t prompts, Error *error) {
  Ask ask;
  if (!exchange_choose_model(x, use, error) || !ask_read(&ask, x->body, use == USE_CHAT, error) ||
      !exchange_admit(x, prompts * (size_t)ask.choices, error))
    return false;
  Completion *c = x->state = calloc(1, sizeof *c + prompts * sizeof *c->sent);
  if (!c) return FAIL_MEMORY(error);
  c->ask = ask;
  c->ask.model = x->model->name;
  c->ask.tool_style = xfrun_get_text(xfrun_job_facts(x->model->jobs[use]), "tool_style");
  c->ask.number = exchange_draw(x);
  c->prompts = prompts;
  return true;
}

static bool reply(Exchange *x, Error *error) {
  const Ask *ask = &((Completion *)x->state)->ask;
  if (ask->streams) return events_begin(x, completion_advance, error);
  Answer answer = {0};
  bool ok = exchange_run(x, error) && completion_answer(x, &answer, error) &&
            exchange_write_json(
                x, answer_wrap(ask, json_incref(answer.choices), answer_usage(&answer)), error);
  json_decref(answer.choices);
  return ok;
}

bool route_chat(Exchange *x, Error *error) {
  return begin(x, USE_CHAT, 1, error) &&
         exchange_add_task(
             x, ask_chat_task(&((Completion *)x->state)->ask, x->model->jobs[USE_CHAT], error)) &&
         reply(x, error);
}

bool route_completions(Exchange *x, Error *error) {
  const json_t *prompts = json_object_get(x->body, "prompt");
  size_t count = is_one_prompt(prompts) ? 1 : param_count(prompts);
  if (!prompts || !count) return FAIL_USAGE(error, "`prompt` is missing");
  return begin(x, USE_GENERATE, count, error) && add_tasks(x, error) && reply(x, error);
}
