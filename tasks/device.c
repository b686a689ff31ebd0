// Opens an engine on the device that the settings name, and describes it.
#include "tasks/runner.h"

#include "base/plain_locale.h"

#include <stdlib.h>

bool device_parse(Slice text, EngineOptions *options) {
  options->device = slice_equals(text, slice_of("cpu")) ? DEVICE_CPU : DEVICE_CUDA;
  options->card = 0;
  if (options->device == DEVICE_CPU || slice_equals(text, slice_of("cuda"))) return true;
  if (!slice_starts_with(text, slice_of("cuda:")) || text.length == 5 || text.length > 8)
    return false;
  for (size_t at = 5; at < text.length; at++) {
    if (text.bytes[at] < '0' || text.bytes[at] > '9') return false;
    options->card = 10 * options->card + text.bytes[at] - '0';
  }
  return true;
}

EngineOptions device_options(const Wishes *wishes) {
  return (EngineOptions){.dtype = dtype_from_name(DTYPE_WORDS[wishes->dtype]),
                         .quantize = dtype_from_name(QUANTIZE_WORDS[wishes->quantize]),
                         .threads = wishes->threads,
                         .max_memory = wishes->max_memory,
                         .batch = wishes->batch,
                         .reproducible = wishes->reproducible,
                         .cache_type = dtype_from_name(CACHE_WORDS[wishes->cache_dtype]),
                         .no_prefix_cache = wishes->no_prefix_cache,
                         .ngram_drafts = wishes->draft && !strcmp(wishes->draft, "ngram"),
                         .draft_tokens = wishes->draft_tokens};
}

static bool choose_device(xfrun_engine *runner, const char *name, EngineOptions *options,
                          Error *error) {
  bool automatic = !name || strcmp(name, "auto") == 0;
  if (!device_parse(slice_of(automatic ? "cuda" : name), options))
    return FAIL_USAGE(error, "`device` takes auto, cpu, cuda or cuda:N, not '%.80s'", name);
  if (options->device == DEVICE_CPU) return true;
  CudaInfo cuda;
  runner->on_card = cuda_probe(&cuda, &runner->no_card);
  if (!runner->on_card) {
    options->device = DEVICE_CPU;
    return automatic || FAIL(error, "`device=cuda`: %s", runner->no_card.message);
  }
  return options->card < cuda.card_count ||
         FAIL(error, "`device=cuda:%d`: the cards here are cuda:0 to cuda:%d", options->card,
              cuda.card_count - 1);
}

// It needs no tokenizer, and none of the other settings are about it.
static bool open_draft(xfrun_engine *runner, const xfrun_settings *settings, EngineOptions *options,
                       Error *error) {
  const char *name = settings->wishes.draft;
  if (!name) return !options->draft_tokens || FAIL_USAGE(error, "`draft_tokens` needs `draft`");
  if (options->ngram_drafts) return true;
  xfrun_settings own = {.listener = settings->listener, .context = settings->context};
  own.wishes.ids = true;
  runner->draft = xfrun_model_open(name, &own, error);
  if (!runner->draft) return FAIL_IN(error, "`draft`");
  options->draft = runner->draft->model;
  return true;
}

xfrun_engine *xfrun_engine_open(xfrun_model *held, const xfrun_settings *settings, Error *error) {
  IN_PLAIN_LOCALE;
  const Wishes *wishes = &wishes_or_none(settings)->wishes;
  xfrun_engine *runner = malloc(sizeof *runner);
  if (!runner) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  *runner = (xfrun_engine){.held = held, .ended_end = &runner->ended, .later_end = &runner->later};
  EngineOptions options = device_options(wishes);
  if (choose_device(runner, wishes->device, &options, error) &&
      open_draft(runner, wishes_or_none(settings), &options, error))
    runner->engine = engine_create(held->model, &options, error);
  if (!runner->engine) {
    xfrun_model_close(runner->draft);
    free(runner);
    return NULL;
  }
  if (wishes->time_device) engine_time_device(runner->engine);
  return runner;
}

void xfrun_engine_close(xfrun_engine *runner) {
  if (!runner) return;
  engine_destroy(runner->engine);
  xfrun_model_close(runner->draft);
  xfrun_task_free(runner->last_task);
  xfrun_job_close(runner->last_job);
  free(runner->events);
  free(runner);
}

static xfrun_value number(const char *name, xfrun_type type, double value) {
  return (xfrun_value){.name = name, .type = type, .number = value};
}

const xfrun_value *xfrun_engine_status(xfrun_engine *runner) {
  const Backend *backend = engine_backend(runner->engine);
  EngineStatus status = engine_status(runner->engine);
  DType weights = engine_quantization(runner->engine);
  const xfrun_value items[] = {
      number("tasks", XFRUN_INTEGER, runner->tasks),
      number("waiting", XFRUN_INTEGER, status.waiting),
      number("running", XFRUN_INTEGER, status.running),
      number("batch", XFRUN_INTEGER, status.batch),
      number("batch_lowered", XFRUN_FLAG, status.batch_lowered),
      number("most_running", XFRUN_INTEGER, runner->most_running),
      number("most_rows", XFRUN_INTEGER, backend->limits.step_rows),
      number("pages", XFRUN_INTEGER, status.pages),
      number("free_pages", XFRUN_INTEGER, status.free_pages),
      number("steps", XFRUN_INTEGER, (double)status.steps),
      number("preemptions", XFRUN_INTEGER, (double)status.preemptions),
      number("prompt_tokens", XFRUN_INTEGER, (double)status.prompt_tokens),
      number("reused_tokens", XFRUN_INTEGER, (double)status.reused_tokens),
      number("drafts", XFRUN_INTEGER, (double)status.drafts),
      number("accepted_drafts", XFRUN_INTEGER, (double)status.accepted_drafts),
      number("encode_seconds", XFRUN_NUMBER, status.encode_seconds),
      number("step_seconds", XFRUN_NUMBER, status.step_seconds),
      number("peak_memory", XFRUN_INTEGER, (double)backend->peak),
      number("on_card", XFRUN_FLAG, runner->on_card),
      xfrun_text("no_card", runner->on_card ? "" : runner->no_card.message),
      xfrun_text("device", backend->name),
      xfrun_text("dtype", dtype_name(backend->type)),
      xfrun_text("quantize", weights ? dtype_name(weights) : "")};
  _Static_assert(sizeof items < sizeof runner->status, "the status has no room");
  memcpy(runner->status + 1, items, sizeof items);
  runner->status[0] = (xfrun_value){
      .type = XFRUN_RECORD, .count = sizeof items / sizeof *items, .items = runner->status + 1};
  return runner->status;
}
