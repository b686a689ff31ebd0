#include "cli/serve/served.h"

#include "base/text.h"
#include "cli/report.h"

#include <stdlib.h>
#include <unistd.h>

const char *const USE_NAMES[USE_COUNT] = {"chat",  "generate", "translate",
                                          "embed", "rerank",   "transcribe",
                                          "score", "tokenize", "detokenize"};

// A path may hold an equals sign too, as in runs/lr=3.
bool served_name(Served *served, const Options *options, const char *given, Error *error) {
  size_t size = strcspn(given, "=");
  bool named = size && given[size] && access(given, F_OK) != 0;
  served->options = *options;
  served->options.model = named ? given + size + 1 : given;
  served->name = strndup(given, named ? size : strlen(given));
  if (!served->name) return FAIL_MEMORY(error);
  return (*served->options.model && utf8_is_valid(slice_of(served->name))) ||
         FAIL_USAGE(error, "--model takes MODEL or NAME=MODEL, in UTF-8, not '%.80s'", given);
}

double served_fact(const Served *served, Use use, const char *name) {
  return served->jobs[use] ? xfrun_get_number(xfrun_job_facts(served->jobs[use]), name, 0) : 0;
}

// A model may lack a use. But where only the options stand in the way, the user has to hear of it.
static bool open_job(Served *served, Use use, Error *error) {
  const char *kind = use == USE_RERANK ? "classify" : USE_NAMES[use];
  xfrun_model *model = served->setup.held;
  Error *refusal = &served->refusals[use], ignored;
  const xfrun_settings *settings = use < USE_TOKENIZE ? served->options.settings : NULL;
  if ((served->jobs[use] = xfrun_job_open(model, kind, settings, refusal))) return true;
  xfrun_job *plain = xfrun_job_open(model, kind, NULL, &ignored);
  xfrun_job_close(plain);
  bool searches = use <= USE_TRANSLATE || !served->jobs[USE_GENERATE];
  bool has_template = use == USE_CHAT && option_value(&served->options, "template");
  if (refusal->fault != FAULT_MEMORY && !(plain && searches) &&
      !(has_template && served->jobs[USE_GENERATE]))
    return true;
  *error = *refusal;
  return false;
}

static bool open_jobs(Served *served, Error *error) {
  if (!open_job(served, USE_GENERATE, error)) return false;
  for (Use use = 0; use < USE_COUNT; use++)
    if (use != USE_GENERATE && !open_job(served, use, error)) return false;
  if (served_fact(served, USE_EMBED, "reads_files") != 0)
    return FAIL_USAGE(error, "this model takes images, and no route does: use embed or classify");
  served->has_head = served->jobs[USE_RERANK] != NULL;
  if (served->has_head && served_fact(served, USE_RERANK, "labels") != 1) {
    report_warning("%s gives labels, and no route does: use classify", served->name);
    xfrun_job_close(served->jobs[USE_RERANK]);
    served->jobs[USE_RERANK] = NULL;
    (void)FAIL_USAGE(&served->refusals[USE_RERANK], "a reranker's head has one output");
  }
  if (!served->jobs[USE_CHAT] && served_fact(served, USE_GENERATE, "has_chat_template") != 0)
    report_warning("%s cannot chat: %s", served->name, served->refusals[USE_CHAT].message);
  for (Use use = 0; use < USE_SCORE; use++)
    if (served->jobs[use]) return true;
  *error = served->refusals[USE_GENERATE];
  return false;
}

bool served_open(Served *served, Error *error) {
  Setup *setup = &served->setup;
  if (!setup_begin(setup, &served->options, error) || !setup_load(setup, error)) return false;
  if (!open_jobs(served, error)) return FAIL_IN(error, "%s", served->name);
  if (!setup_engines(setup, error)) return false;
  for (int i = 0; i < setup->replica_count; i++)
    if (!worker_start(&served->workers[i], setup->engines[i], error)) return false;
  return true;
}

void served_close(Served *served) {
  for (int i = 0; i < MAX_REPLICAS; i++) worker_stop(&served->workers[i]);
  for (Use use = 0; use < USE_COUNT; use++) xfrun_job_close(served->jobs[use]);
  setup_end(&served->setup);
  free(served->name);
}

bool served_is_for(const Served *served, Use use) {
  if (!served->jobs[use] || (served->has_head && use != USE_RERANK)) return false;
  if (use == USE_EMBED) return !served->jobs[USE_GENERATE];
  if (use != USE_TRANSLATE) return true;
  const xfrun_value *languages = xfrun_model_languages(served->setup.held, &(Error){0});
  return (languages && languages->count) || served_fact(served, use, "keeps_layout") != 0;
}

Worker *served_idlest_worker(Served *served) {
  Worker *best = served->workers;
  for (int i = 1; i < served->setup.replica_count; i++)
    if (worker_load(&served->workers[i]) < worker_load(best)) best = &served->workers[i];
  return best;
}
