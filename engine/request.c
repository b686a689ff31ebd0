// What a request means for a job: its prompt, its length limits, its memory, and its faults.
#include <stdlib.h>

#include "engine/job.h"
#include "kernels/search.h"

enum { DEFAULT_NEW_TOKENS = 128, LIKELY_CONTINUATION = 256 };

Request request_empty(void) { return (Request){.start_id = -1, .forced_first_id = -1}; }

void request_clear(Request *request) {
  for (int i = 0; i < request->hypothesis_count; i++) free(request->hypotheses[i].ids);
  free(request->hypotheses);
  if (request->failure != NO_MEMORY_MESSAGE) free((void *)request->failure);
  free(request->values);
  free(request->tags);
  request->hypotheses = NULL;
  request->failure = NULL;
  request->values = NULL;
  request->tags = NULL;
  request->hypothesis_count = request->value_rows = request->value_columns = 0;
}

static const ModelSpec *spec_of(const Job *job) { return &job->engine->model->spec; }
static bool has_encoder(const Job *job) { return spec_of(job)->encoder.vocabulary > 0; }

void request_prompt(const Job *job, const Request *request, IdList *head, IdList *tail) {
  *head = request->input;
  *tail = request->target;
  if (!has_encoder(job)) return;
  *head = (IdList){request->start_id >= 0 ? &request->start_id : &job->settings.search.start_id, 1};
  if (job->settings.kind == JOB_GENERATE && tail->count && tail->ids[0] == head->ids[0])
    head->count = 0;
}

static int prompt_length(const Job *job, const Request *request) {
  IdList head, tail;
  request_prompt(job, request, &head, &tail);
  return head.count + tail.count;
}

static int max_length(const Job *job, const Request *request) {
  const SearchSettings *search = &job->settings.search;
  int64_t prompt = prompt_length(job, request), source = request->input.count;
  int64_t positions = spec_of(job)->decoder.max_positions;
  if (positions == 0 || positions > MAX_SEQUENCE) positions = MAX_SEQUENCE;
  int64_t tokens = request->max_tokens ? request->max_tokens : search->max_tokens;
  int64_t length = tokens ? prompt + tokens : search->max_length;
  // The last token is never fed back, so a limit that was asked for may pass the table by one.
  if (length) return (int)(length <= positions ? length : positions + 1);
  if (search->extra_length >= 0) {
    length = source + search->extra_length;
    return (int)(length < positions ? length : positions) - has_encoder(job);
  }
  tokens = has_encoder(job) ? 3 * source + 16 : DEFAULT_NEW_TOKENS;
  length = prompt + (tokens > search->min_tokens ? tokens : search->min_tokens);
  return (int)(length < positions ? length : positions);
}

int request_min_length(const Job *job, const Request *request) {
  const SearchSettings *search = &job->settings.search;
  if (search->min_tokens == 0) return search->min_length;
  return prompt_length(job, request) + min_int(search->min_tokens, MAX_SEQUENCE);
}

// Each step also looks up the cells of the step after it.
int pages_for(const Job *job, Need need, int steps) {
  int cells = need.source + need.prompt + (steps + 1) * job->settings.search.beams;
  return (cells + PAGE_CELLS - 1) / PAGE_CELLS;
}

Need request_need(const Job *job, const Request *request) {
  JobKind kind = job->settings.kind;
  Need need = {.source = has_encoder(job) ? request->input.count : 0};
  if (kind == JOB_GENERATE || kind == JOB_SCORE) need.prompt = prompt_length(job, request) - 1;
  if (kind != JOB_GENERATE) return need;
  need.max_length = max_length(job, request);
  need.pages = pages_for(job, need, need.max_length - need.prompt - 1);
  return need;
}

int request_likely_pages(const Job *job, const Request *request) {
  if (job->settings.kind != JOB_GENERATE) return 0;
  Need need = request_need(job, request);
  int steps = has_encoder(job) ? need.source + need.source / 2 + 8 : LIKELY_CONTINUATION;
  steps = max_int(steps << job->page_pressure, request_min_length(job, request) - need.prompt - 1);
  return pages_for(job, need, min_int(steps, need.max_length - need.prompt - 1));
}

static bool check_ids(IdList list, const StackSpec *stack, int32_t allowed, Error *error) {
  for (int i = 0; i < list.count; i++)
    if ((list.ids[i] < 0 || list.ids[i] >= stack->vocabulary) &&
        (allowed < 0 || list.ids[i] != allowed))
      return FAIL(error, "id %d is outside the vocabulary of %d", list.ids[i], stack->vocabulary);
  return true;
}

static bool check_length(int64_t count, const StackSpec *stack, const char *what, Error *error) {
  int limit = stack->max_positions ? min_int(stack->max_positions, MAX_SEQUENCE) : MAX_SEQUENCE;
  return count <= limit ||
         FAIL(error, "the %s has %lld tokens, and the limit is %d", what, (long long)count, limit);
}

static bool check_source(const ModelSpec *spec, IdList input, Error *error) {
  int kept = 0;
  for (int i = 0; i < input.count; i++) kept += input.ids[i] != spec->masked_id;
  return check_ids(input, &spec->encoder, spec->masked_id, error) &&
         check_length(input.count, &spec->encoder, "input", error) &&
         (kept > 0 || FAIL(error, "the input holds only padding"));
}

static bool check_prompt(const Job *job, const Request *request, Error *error) {
  const StackSpec *decoder = &spec_of(job)->decoder;
  IdList head, tail;
  request_prompt(job, request, &head, &tail);
  if (has_encoder(job) && head.count && head.ids[0] < 0)
    return FAIL(error, "the model names no token for its decoder to start with");
  bool scoring = job->settings.kind == JOB_SCORE;
  if (!check_ids(head, decoder, -1, error) || !check_ids(tail, decoder, -1, error) ||
      !check_ids((IdList){&request->forced_first_id, request->forced_first_id >= 0}, decoder, -1,
                 error) ||
      !check_length((int64_t)head.count + tail.count - scoring, decoder,
                    has_encoder(job) ? "target" : "input", error))
    return false;
  if (request->max_tokens < 0) return FAIL(error, "max_tokens cannot be negative");
  return scoring || max_length(job, request) > head.count + tail.count ||
         FAIL(error, "a prompt of %d tokens leaves no room within the length limit of %d",
              head.count + tail.count, max_length(job, request));
}

bool request_check(const Job *job, const Request *request, Error *error) {
  JobKind kind = job->settings.kind;
  if (request->input.count == 0) return FAIL(error, "the input has no tokens");
  if (request->second_segment < 0 || request->second_segment > request->input.count ||
      (request->second_segment && !model_has_segments(job->engine->model)))
    return FAIL(error, "the model has no second segment, or it starts outside the input");
  if (has_encoder(job) && !check_source(spec_of(job), request->input, error)) return false;
  return kind == JOB_EMBED || kind == JOB_CLASSIFY || check_prompt(job, request, error);
}
