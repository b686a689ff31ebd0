// What a request means for an engine: its prompt, its length limits, its memory, and its faults.
#include <stdlib.h>

#include "engine/ctc.h"
#include "engine/model/language_pair.h"
#include "engine/rules.h"

enum { DEFAULT_NEW_TOKENS = 128 };

const char NOT_FINITE_MESSAGE[] =
    "the model gave a value that is not finite; if it ran in fp16, try `dtype=bf16` or fp32";
const char NO_MEMORY_MESSAGE[] = "out of host memory";

void request_clear_results(Request *request) {
  for (int i = 0; i < request->hypothesis_count; i++) {
    free(request->hypotheses[i].ids);
    free(request->hypotheses[i].top);
    free(request->hypotheses[i].logprobs);
  }
  free(request->hypotheses);
  if (request->failure != NO_MEMORY_MESSAGE) free((void *)request->failure);
  free(request->values);
  free(request->tags);
  request->hypotheses = NULL;
  request->failure = NULL;
  request->fault = FAULT_NONE;
  request->values = NULL;
  request->tags = NULL;
  request->hypothesis_count = request->value_rows = request->value_columns = 0;
}

void request_clear(Request *request) {
  request_clear_results(request);
  free((void *)request->streamed.ids);
  request->streamed = (IdList){0};
  request->cancelled = false;
}

void request_fail(Request *request, Fault fault, const char *failure) {
  request_clear_results(request);
  const char *copy = strdup(failure);
  request->failure = copy ? copy : NO_MEMORY_MESSAGE;
  request->fault = fault;
}

static bool has_encoder(const Model *model) { return stack_exists(&model->spec.encoder); }
static int source_length(const Request *request) {
  return request->input.count + request->features.rows;
}

// A classifier's decoder reads the input one place late, and is asked where its last end token is.
static IdList before_last_end(const Model *model, IdList input) {
  IdList ends = model->search.end_ids;
  int place = input.count - 1;
  while (place >= 0 && !(ends.count && input.ids[place] == ends.ids[0])) place--;
  return (IdList){input.ids, place < 0 ? input.count - 1 : place};
}

void request_prompt(const Model *model, const Request *request, IdList *head, IdList *tail) {
  *head = request->input;
  *tail = request->target;
  if (!has_encoder(model)) return;
  *head = (IdList){&request_settings(model, request)->start_id, 1};
  if (request->kind == REQUEST_CLASSIFY) *tail = before_last_end(model, request->input);
  if (request->kind == REQUEST_GENERATE && tail->count && tail->ids[0] == head->ids[0])
    head->count = 0;
}

static int prompt_length(const Model *model, const Request *request) {
  IdList head, tail;
  request_prompt(model, request, &head, &tail);
  return head.count + tail.count;
}

static int max_length(const Model *model, const Request *request) {
  const Settings *settings = request_settings(model, request);
  int64_t prompt = prompt_length(model, request), source = source_length(request);
  int64_t positions = model->spec.decoder.max_positions;
  if (positions == 0 || positions > MAX_SEQUENCE) positions = MAX_SEQUENCE;
  int64_t length = settings->max_tokens ? prompt + settings->max_tokens : settings->max_length;
  // The last token is never fed back, so a limit that was asked for may pass the table by one.
  if (length) return (int)(length <= positions ? length : positions + 1);
  if (settings->extra_length >= 0) {
    length = source + settings->extra_length;
    return (int)(length < positions ? length : positions) - has_encoder(model);
  }
  int64_t tokens = has_encoder(model) ? 3 * source + 16 : DEFAULT_NEW_TOKENS;
  length = prompt + (tokens > settings->min_tokens ? tokens : settings->min_tokens);
  return (int)(length < positions ? length : positions);
}

LaneKey request_lane(const Model *model, const Request *request) {
  const Settings *settings = request_settings(model, request);
  LaneKey key = {.kind = request->kind, .width = 1};
  if (key.kind == REQUEST_EMBED) key.pooling = request->pooling;
  if (key.kind != REQUEST_GENERATE) return key;
  key.width = settings->sample ? settings->n_best : settings->beams;
  key.beam_search = settings->beams > 1;
  return key;
}

void request_measure(const Model *model, Request *request) {
  const Settings *settings = request_settings(model, request);
  Need *need = &request->ticket.need;
  if (request_is_ctc(request->kind)) {
    *need = ctc_request_need(model, request);
    return;
  }
  *need = (Need){
      .source = has_encoder(model) ? source_length(request) + has_leading_row(&model->spec) : 0};
  if (request_head_reads_decoder(&model->spec, request->kind))
    need->prompt = prompt_length(model, request);
  if (request->kind == REQUEST_EMBED || request->kind == REQUEST_CLASSIFY) return;
  need->prompt = prompt_length(model, request) - 1;
  need->prompt += request->kind == REQUEST_ALIGN;
  if (request->kind != REQUEST_GENERATE) return;
  need->max_length = max_length(model, request);
  need->pages =
      pages_for(need, request_lane(model, request).width, need->max_length - need->prompt - 1);
  rules_measure(settings, need);
  need->guided = request->guide != NULL;
  request->ticket.min_length = settings->min_tokens
                                   ? need->prompt + 1 + min_int(settings->min_tokens, MAX_SEQUENCE)
                                   : settings->min_length;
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
         check_length((int64_t)input.count + has_leading_row(spec), &spec->encoder, "input",
                      error) &&
         (kept > 0 || FAIL(error, "the input holds only padding"));
}

static bool check_features(const ModelSpec *spec, const Request *request, Error *error) {
  Features features = request->features;
  if (!model_feature_width(spec))
    return !features.rows || FAIL_USAGE(error, "this model hears no audio");
  if (request->input.count || features.rows < 1 || features.width != model_feature_width(spec))
    return FAIL_USAGE(error, "this model's input is audio");
  return check_length(features.rows, &spec->encoder, "input", error);
}

static bool check_pixels(const ModelSpec *spec, const Request *request, Error *error) {
  if (!spec->image.patch) return !request->pixels || FAIL_USAGE(error, "this model sees no images");
  return (request->pixels && request->input.count == spec->encoder.max_positions) ||
         FAIL_USAGE(error, "this model's input is an image");
}

static bool check_prompt(const Model *model, const Request *request, Error *error) {
  const StackSpec *decoder = &model->spec.decoder;
  IdList head, tail;
  request_prompt(model, request, &head, &tail);
  if (has_encoder(model) && head.count && head.ids[0] < 0)
    return FAIL(error, "the model names no token for its decoder to start with");
  bool scoring = request->kind == REQUEST_SCORE;
  if (!check_ids(head, decoder, -1, error) || !check_ids(tail, decoder, -1, error) ||
      !check_length((int64_t)head.count + tail.count - scoring, decoder,
                    has_encoder(model) ? "target" : "input", error))
    return false;
  return request->kind != REQUEST_GENERATE ||
         max_length(model, request) > head.count + tail.count ||
         FAIL(error, "a prompt of %d tokens leaves no room within the length limit of %d",
              head.count + tail.count, max_length(model, request));
}

bool request_kind_check(const Model *model, RequestKind kind, Error *error) {
  if (model->spec.languages && !language_pair_check(model, NULL, NULL, error)) return false;
  if (model_is_ctc(&model->spec))
    return request_is_ctc(kind) || FAIL_USAGE(error, "a model of CTC can only transcribe");
  if (request_is_ctc(kind)) return FAIL_USAGE(error, "this is no model of CTC");
  if (kind == REQUEST_EMBED)
    return has_encoder(model) || FAIL_USAGE(error, "this model has no encoder to embed with");
  if (kind == REQUEST_CLASSIFY)
    return model->spec.head >= HEAD_SEQUENCE ||
           FAIL_USAGE(error, "this model has no classifier head");
  if (kind == REQUEST_ALIGN && !has_encoder(model))
    return FAIL_USAGE(error, "`align` needs cross-attention, and this model is a decoder alone");
  return model->spec.decoder.vocabulary ||
         FAIL_USAGE(error, "this model has no decoder; try embed or classify");
}

bool request_check(const Model *model, const Request *request, Error *error) {
  RequestKind kind = request->kind;
  const Settings *settings = request_settings(model, request);
  if (!request_kind_check(model, kind, error)) return false;
  if (request_is_ctc(kind)) return ctc_request_check(model, request, error);
  if (kind == REQUEST_GENERATE && !settings_check(settings, model->spec.decoder.vocabulary, error))
    return false;
  if (kind == REQUEST_GENERATE && settings_have_stops(settings) && !settings->token_texts)
    return FAIL_USAGE(error, "a stop string needs a tokenizer");
  if (!check_features(&model->spec, request, error) || !check_pixels(&model->spec, request, error))
    return false;
  if (source_length(request) == 0) return FAIL(error, "the input has no tokens");
  if (request->second_segment < 0 || request->second_segment > request->input.count ||
      (request->second_segment && !model_has_segments(model)))
    return FAIL(error, "the model has no second segment, or it starts outside the input");
  if (model->spec.encoder.vocabulary && !check_source(&model->spec, request->input, error))
    return false;
  bool encodes = kind == REQUEST_EMBED || kind == REQUEST_CLASSIFY;
  return (encodes && !request_head_reads_decoder(&model->spec, kind)) ||
         check_prompt(model, request, error);
}
