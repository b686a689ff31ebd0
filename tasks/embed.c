// embed: a vector for a text, a pair or an image, or one for each chunk of a long text.
#include "base/names.h"
#include "engine/results.h"
#include "tasks/chunks.h"
#include "tasks/encode.h"
#include "tasks/picture.h"

#include <stdlib.h>

typedef struct {
  int count;
  Request **requests;  // in the order of the text
  Span *spans;         // of each, if the job splits and the input is one text
  float *mean;
  uint8_t *pixels;
} Embedding;

// A folder's prompts are presets, and the one without a name is its default.
static bool choose_prompt(Job *job, Error *error) {
  const Wishes *own = &job->given.wishes;
  if (own->prompt_name && (own->prefix || job->wishes.ids))
    return FAIL_USAGE(error, "`prompt_name` does not go with `prefix` or `ids`");
  if (!own->prompt_name && (job->wishes.prefix || job->wishes.ids)) return true;
  char known[256] = "";
  for (int i = 0; i < job->model->preset_count; i++) {
    const Preset *preset = &job->model->presets[i];
    if (strcmp(preset->name, own->prompt_name ? own->prompt_name : "") == 0) {
      job->wishes.prefix = preset->prefix;
      return true;
    }
    if (*preset->name) names_add(known, sizeof known, preset->name);
  }
  return !own->prompt_name || FAIL_USAGE(error, "the model has no prompt '%.80s'; it has %s",
                                         own->prompt_name, *known ? known : "none");
}

static bool choose_width(Job *job, Error *error) {
  const ModelSpec *spec = &job->model->spec;
  bool per_token = job->wishes.pooling == WISH_POOL_NONE;
  int whole = spec->encoder.width, asked = job->wishes.dimensions;
  for (int i = 0; spec->head == HEAD_VECTOR && !per_token && i < MAX_DENSE; i++) {
    const Tensor *dense = model_tensor(job->model, "head.%s.weight", dense_name(i));
    if (dense) whole = (int)dense->rows;
  }
  bool cuts = !per_token && spec->vector_width && spec->vector_width < whole;
  job->vector_width = asked ? asked : cuts ? spec->vector_width : whole;
  if (per_token && (asked || job->long_lines == LONG_SPLIT))
    return FAIL_USAGE(error, "`pooling=none` does not go with `dimensions` or `long_lines=split`");
  return asked <= whole ||
         FAIL_USAGE(error, "`dimensions=%d` is more than the model's %d", asked, whole);
}

static bool check(Job *job, Error *error) {
  return request_kind_check(job->model, REQUEST_EMBED, error) &&
         job_choose_limit(job, LONG_TRUNCATE, error) && choose_prompt(job, error) &&
         choose_width(job, error) && picture_check(job, error);
}

static Pooling choose_pooling(const Job *job) {
  PoolingWish wish = job->wishes.pooling;
  if (wish == WISH_POOL_NONE) return POOL_NONE;
  if (wish == WISH_POOL_FIRST) return POOL_FIRST;
  if (wish == WISH_POOL_LAST) return POOL_LAST;
  Pooling own = job->model->spec.pooling;
  return wish == WISH_POOL_MEAN || own == POOL_NONE ? POOL_MEAN : own;
}

static bool normalizes(const Job *job) {
  return job->wishes.normalize || (!job->wishes.pooling && job->model->spec.normalize);
}

static bool add_chunks(Task *task, const Input *input, Chunk *chunks, int count, Error *error) {
  Embedding *e = task->state;
  bool has_spans = task->job->long_lines == LONG_SPLIT && input->has_text && !input->second.bytes;
  e->requests = calloc((size_t)count + 1, sizeof(Request *));
  if (has_spans) e->spans = calloc((size_t)count + 1, sizeof *e->spans);
  if (!e->requests || (has_spans && !e->spans)) return FAIL_MEMORY(error);
  for (; e->count < count; e->count++) {
    Call *call = task_call_with(task, REQUEST_EMBED, &chunks[e->count].tokens, error);
    if (!call) return false;
    call->request.pooling = choose_pooling(task->job);
    call->request.normalize = normalizes(task->job);
    call->request.pixels = e->pixels;
    e->requests[e->count] = &call->request;
    if (has_spans) e->spans[e->count] = chunks[e->count].span;
  }
  task->usage.split = count > 1;
  return !has_spans || encode_restore_spans(input, e->spans, count, error);
}

static bool begin(Task *task, Input *input, Error *error) {
  Chunk whole = {0}, *chunks = NULL;
  int count = 0;
  Embedding *e = task->state;
  bool ok = task->job->reads_files ? picture_read(task, input, &whole.tokens, &e->pixels, error)
                                   : encode_input(task, input, &whole.tokens, error);
  if (ok && whole.tokens.count > task->job->input_limit) {
    tokens_free(&whole.tokens);
    ok = chunks_cut(task->job, input->text, &chunks, &count, error) &&
         add_chunks(task, input, chunks, count, error);
  } else if (ok && whole.tokens.count) {
    whole.span.end = (int32_t)utf8_count(input->text);
    ok = add_chunks(task, input, &whole, 1, error);
  }
  tokens_free(&whole.tokens);
  for (int i = 0; i < count; i++) tokens_free(&chunks[i].tokens);
  free(chunks);
  return ok;
}

static bool find_mean(const Job *job, Embedding *e, Error *error) {
  e->mean = calloc((size_t)job->vector_width, sizeof *e->mean);
  if (!e->mean) return FAIL_MEMORY(error);
  for (int column = 0; column < job->vector_width; column++) {
    double sum = 0;
    for (int i = 0; i < e->count; i++) sum += e->requests[i]->values[column];
    e->mean[column] = (float)(sum / e->count);
  }
  if (normalizes(job)) results_normalize(e->mean, job->vector_width);
  return true;
}

static void list_chunks(const Job *job, const Embedding *e, Values *values) {
  values_open_list(values, "chunks");
  for (int i = 0; i < e->count; i++) {
    values_open_record(values, NULL);
    if (e->spans) values_integer(values, "start", e->spans[i].start);
    if (e->spans) values_integer(values, "end", e->spans[i].end);
    values_floats(values, "vector", e->requests[i]->values, job->vector_width);
    values_close(values);
  }
  values_close(values);
}

static bool read_result(Task *task, Values *values, Error *error) {
  const Job *job = task->job;
  Embedding *e = task->state;
  if (job->wishes.pooling == WISH_POOL_NONE) {
    encode_add_rows(task_only_request(task), "vectors", values);
    return true;
  }
  // As in sentence-transformers, a folder's own cut comes after its normalising.
  bool rescales = job->wishes.normalize || (job->wishes.dimensions && normalizes(job));
  for (int i = 0; rescales && i < e->count; i++)
    results_normalize(e->requests[i]->values, job->vector_width);
  if (e->count > 1 && !find_mean(job, e, error)) return false;
  values_floats(values, "vector", e->count > 1 ? e->mean : task_only_request(task)->values,
                e->count ? job->vector_width : 0);
  if (job->long_lines == LONG_SPLIT) list_chunks(job, e, values);
  return true;
}

static void end(Task *task) {
  Embedding *e = task->state;
  free((void *)e->requests);
  free(e->spans);
  free(e->mean);
  free(e->pixels);
}

const TaskKind TASK_EMBED = {"embed",        "text_pair",    .size = sizeof(Embedding),
                             .check = check, .begin = begin, .read = read_result,
                             .end = end};
