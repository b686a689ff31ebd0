#include "cli/self_check.h"

#include "weights/shapes.h"

#include <math.h>

// The source is long enough for the encoder to take the many-row path, cuBLASLt's on a card.
enum { SOURCE_TOKENS = 200, OUTPUT_TOKENS = 8 };

static void ignore_result(void *context, Request *request) { (void)context, (void)request; }

static bool run_request(const Model *model, const EngineOptions *device, JobKind kind,
                        Request *request, Error *error) {
  JobSettings settings = {.kind = kind, .batch = 1, .search = model->search, .done = ignore_result};
  settings.search.beams = 4;
  settings.search.min_tokens = settings.search.max_tokens = OUTPUT_TOKENS;
  Engine *engine = engine_create(model, device, error);
  Job *job = engine ? job_create(engine, &settings, error) : NULL;
  if (job) job_submit(job, request);
  bool ok =
      job && job_finish(job, error) && (!request->failure || FAIL(error, "%s", request->failure));
  if (job) job_destroy(job);
  if (engine) engine_destroy(engine);
  return ok;
}

static bool compare(const Model *model, IdList source, const Hypothesis *found, double tolerance,
                    Error *error) {
  static const EngineOptions PLAIN = {
      .device = DEVICE_CPU, .threads = 1, .instructions = "generic"};
  Request request = request_empty();
  request.input = source;
  request.target = (IdList){found->ids, found->count};
  bool ok = run_request(model, &PLAIN, JOB_SCORE, &request, error);
  double expected = 0;
  for (int i = 0; ok && i < found->count; i++) expected += request.values[i];
  request_clear(&request);
  return ok &&
         (fabs(found->logprob - expected) <= tolerance ||
          FAIL(error, "it gave a log-probability of %.4f, not %.4f", found->logprob, expected));
}

bool self_check(const EngineOptions *device, Error *error) {
  Model *model = shape_create("tiny", &(ShapeOptions){.type = DTYPE_F32, .threads = 1}, error);
  if (!model) return false;
  int32_t ids[SOURCE_TOKENS];
  for (int i = 0; i < SOURCE_TOKENS; i++) ids[i] = SHAPE_FIRST_WORD + i * i % 211;
  Request request = request_empty();
  request.input = (IdList){ids, SOURCE_TOKENS};
  double tolerance = device->device == DEVICE_CPU ? 1e-3 : 0.1;  // a card uses half precision
  bool ok = run_request(model, device, JOB_GENERATE, &request, error) &&
            (request.hypothesis_count > 0 || FAIL(error, "it gave no output")) &&
            compare(model, request.input, request.hypotheses, tolerance, error);
  request_clear(&request);
  model_destroy(model);
  return ok;
}
