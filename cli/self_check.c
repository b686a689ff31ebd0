#include "cli/self_check.h"

#include "weights/shapes.h"

#include <math.h>

// The source is long enough for the encoder to take the many-row path, cuBLASLt's on a card.
enum { SOURCE_TOKENS = 200, OUTPUT_TOKENS = 8 };

static bool run_request(const Model *model, const EngineOptions *device, Request *request,
                        Error *error) {
  Engine *engine = engine_create(model, device, error);
  if (engine) engine_submit(engine, request);
  bool ok = engine && engine_finish(engine, error) &&
            (!request->failure || FAIL(error, "%s", request->failure));
  engine_destroy(engine);
  return ok;
}

static bool compare(const Model *model, IdList source, const Hypothesis *found, double tolerance,
                    Error *error) {
  static const EngineOptions PLAIN = {
      .device = DEVICE_CPU, .threads = 1, .instructions = "generic"};
  Request request = {.kind = REQUEST_SCORE, .input = source, .target = {found->ids, found->count}};
  bool ok = run_request(model, &PLAIN, &request, error);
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
  Settings settings = model->search;
  settings.beams = 4;
  settings.min_tokens = settings.max_tokens = OUTPUT_TOKENS;
  Request request = {
      .kind = REQUEST_GENERATE, .input = {ids, SOURCE_TOKENS}, .settings = &settings};
  double tolerance = device->device == DEVICE_CPU ? 1e-3 : 0.1;  // a card uses half precision
  bool ok = run_request(model, device, &request, error) &&
            (request.hypothesis_count > 0 || FAIL(error, "it gave no output")) &&
            compare(model, request.input, request.hypotheses, tolerance, error);
  request_clear(&request);
  model_destroy(model);
  return ok;
}
