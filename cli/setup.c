#include "cli/setup.h"

#include "base/machine.h"
#include "cli/report.h"
#include "text/language.h"
#include "weights/load.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool parse_device(const char *text, size_t size, EngineOptions *device) {
  if (size == 3 && !memcmp(text, "cpu", 3)) return true;
  if (size < 4 || memcmp(text, "cuda", 4) != 0) return false;
  device->device = DEVICE_CUDA;
  if (size == 4) return true;
  if (text[4] != ':' || size == 5 || size > 8 || strspn(text + 5, "0123456789") != size - 5)
    return false;
  device->card = (int)strtol(text + 5, NULL, 10);
  return true;
}

static bool parse_devices(Setup *setup, Error *error) {
  const Options *options = setup->options;
  EngineOptions common = {.dtype = options->dtype ? dtype_from_name(options->dtype) : DTYPE_NONE,
                          .threads = options->threads,
                          .max_memory = options->max_memory};
  if (options->quantize) common.quantize = dtype_from_name(options->quantize);
  setup->automatic = !options->device || option_is(options->device, "auto");
  for (const char *text = setup->automatic ? "cuda" : options->device;; text++) {
    if (setup->replica_count == MAX_REPLICAS)
      return FAIL_USAGE(error, "--device lists more than %d devices", MAX_REPLICAS);
    size_t size = strcspn(text, ",");
    EngineOptions *device = &setup->devices[setup->replica_count++];
    *device = common;
    if (!parse_device(text, size, device))
      return FAIL_USAGE(error,
                        "--device takes auto, or cpu, cuda or cuda:N in a comma list, not '%.80s'",
                        options->device);
    text += size;
    if (!*text) return true;
  }
}

static int count_devices(const Setup *setup, DeviceKind kind) {
  int count = 0;
  for (int i = 0; i < setup->replica_count; i++) count += setup->devices[i].device == kind;
  return count;
}

static bool has_nvidia_driver(void) { return access("/dev/nvidiactl", F_OK) == 0; }

static void *probe_cuda(void *context) {
  Setup *setup = context;
  setup->has_cuda = cuda_probe(&setup->cuda, &setup->cuda_error);
  for (int i = 0; setup->has_cuda && i < setup->replica_count; i++) {
    const EngineOptions *device = &setup->devices[i];
    if (device->device == DEVICE_CUDA && device->card < setup->cuda.card_count)
      cuda_warm_up(device->card);
  }
  return NULL;
}

static void finish_probe(Setup *setup) {
  if (setup->probing) pthread_join(setup->probe, NULL);
  setup->probing = false;
}

static bool check_cards(Setup *setup, Error *error) {
  finish_probe(setup);
  for (int i = 0; i < setup->replica_count; i++) {
    const EngineOptions *device = &setup->devices[i];
    if (device->device != DEVICE_CUDA) continue;
    if (!setup->has_cuda) return FAIL(error, "--device cuda: %s", setup->cuda_error.message);
    if (device->card >= setup->cuda.card_count)
      return FAIL(error, "--device cuda:%d: the cards here are cuda:0 to cuda:%d", device->card,
                  setup->cuda.card_count - 1);
  }
  return true;
}

static bool takes_device(CommandId command) {
  for (int i = 0; i < OPTION_COUNT; i++)
    if (OPTIONS[i].offset == offsetof(Options, device)) return option_applies(&OPTIONS[i], command);
  return false;
}

bool setup_begin(Setup *setup, const Options *options, Error *error) {
  *setup = (Setup){.options = options, .model_name = options->model};
  if (!takes_device(options->command)) return true;
  if (!parse_devices(setup, error)) return false;
  if (!count_devices(setup, DEVICE_CUDA)) return true;
  setup->probing = pthread_create(&setup->probe, NULL, probe_cuda, setup) == 0;
  if (!setup->probing) probe_cuda(setup);
  // Without a driver the answer comes at once, and should come before any download.
  return setup->automatic || has_nvidia_driver() || check_cards(setup, error);
}

static void show_download(void *context, const char *file, int64_t done, int64_t total) {
  (void)context;
  if (total > 0)
    report_status((double)done / (double)total, "%.1f of %.1f MB  %s", (double)done / 1e6,
                  (double)total / 1e6, file);
  else
    report_status(-1, "%.1f MB  %s", (double)done / 1e6, file);
}

// A language that the model lacks is refused before its weights are downloaded. What may be left
// to a record or to a line's own tag is not missed here.
static bool check_languages(void *context, const Model *model, Error *error) {
  const Options *options = ((const Setup *)context)->options;
  if (!options->from && !options->to) return true;
  Tokenizer *tokenizer = tokenizer_present(model) ? tokenizer_open(model, error) : NULL;
  bool ok = (tokenizer || !tokenizer_present(model)) &&
            language_check(model, tokenizer, options->from, options->to, error);
  tokenizer_close(tokenizer);
  return ok;
}

static bool load_named_model(Setup *setup, Miss *miss, Error *error) {
  const Options *options = setup->options;
  CommandId command = options->command;
  bool scores = command == COMMAND_SCORE,
       encodes = command == COMMAND_EMBED || command == COMMAND_CLASSIFY;
  LoadOptions load = {.tokenizer = options->tokenizer,
                      .ignores_search = scores || encodes || command == COMMAND_TOKENIZE,
                      .ignores_text = options->ids && !encodes && !options->from && !options->to,
                      .miss = miss,
                      .preview = check_languages,
                      .progress = show_download,
                      .context = setup};
  setup->model = model_load(setup->model_name, &load, error);
  report_status_clear();
  return setup->model != NULL;
}

static bool load_opus_model(Setup *setup, bool big, Miss *miss, Error *error) {
  const Options *options = setup->options;
  *miss = MISS_NONE;
  if (!language_opus_model(options->from, options->to, big, setup->pair_model,
                           sizeof setup->pair_model, error))
    return false;
  setup->model_name = setup->pair_model;
  report_note(big ? "that one is not to be had: using %s" : "no model given: using %s",
              setup->model_name);
  return load_named_model(setup, miss, error);
}

static bool load_pair_model(Setup *setup, Error *error) {
  const Options *options = setup->options;
  if (!options->from || !options->to)
    return FAIL_USAGE(error, "give a model with -m: a weight file, a folder or a hub id%s",
                      options->command == COMMAND_TRANSLATE ? "; or give --from and --to" : "");
  Miss usual, big;
  if (load_opus_model(setup, false, &usual, error)) return true;
  if (usual == MISS_NONE) return false;
  Error first = *error;
  if (load_opus_model(setup, true, &big, error)) return true;
  if (big != MISS_NONE && usual == MISS_OUT_OF_REACH) *error = first;
  if (big != MISS_NO_SUCH_MODEL || usual != MISS_NO_SUCH_MODEL) return false;
  return FAIL(error,
              "the hub has no OPUS-MT model from %s to %s; name one for many languages, as in: "
              "-m facebook/m2m100_418M --from %s --to %s",
              options->from, options->to, options->from, options->to);
}

bool setup_load(Setup *setup, Error *error) {
  if (setup->model_name ? !load_named_model(setup, NULL, error) : !load_pair_model(setup, error))
    return false;
  for (int i = 0; i < setup->model->warning_count; i++)
    report_warning("%s", setup->model->warnings[i]);
  return true;
}

static void settle_automatic_device(Setup *setup) {
  finish_probe(setup);
  if (setup->has_cuda) return;
  setup->devices[0].device = DEVICE_CPU;
  if (!has_nvidia_driver()) return;
  report_warning(
      "this machine has an NVIDIA driver, but the CPU is used: %s%s", setup->cuda_error.message,
      setup->cuda.runtime_version ? "" : " (https://developer.nvidia.com/cuda-downloads)");
}

bool setup_engines(Setup *setup, Error *error) {
  if (setup->automatic) settle_automatic_device(setup);
  if (!check_cards(setup, error)) return false;
  int cpu_replicas = count_devices(setup, DEVICE_CPU);
  for (int i = 0; i < setup->replica_count; i++) {
    EngineOptions *device = &setup->devices[i];
    // Replicas that each took every core would spend their time waiting for each other.
    if (!device->threads && cpu_replicas > 1)
      device->threads = machine_threads() > cpu_replicas ? machine_threads() / cpu_replicas : 1;
    setup->engines[i] = engine_create(setup->model, device, error);
    if (!setup->engines[i]) return false;
  }
  if (setup->automatic) {
    char text[256];
    setup_describe(setup, text, sizeof text);
    report_note("using %s: %s", setup->has_cuda ? "cuda:0" : "cpu", text);
  }
  return true;
}

void setup_describe(const Setup *setup, char *text, size_t size) {
  const Backend *first = engine_backend(setup->engines[0]);
  char count[32] = "", weights[32] = "";
  bool alike = true;
  for (int i = 1; i < setup->replica_count; i++)
    alike = alike && !strcmp(first->name, engine_backend(setup->engines[i])->name);
  if (setup->replica_count > 1)
    snprintf(count, sizeof count, alike ? "%d x " : "%d devices, first ", setup->replica_count);
  DType quantization = engine_quantization(setup->engines[0]);
  if (quantization) snprintf(weights, sizeof weights, ", %s weights", dtype_name(quantization));
  snprintf(text, size, "%s%s, %s%s", count, first->name, dtype_name(first->type), weights);
}

void setup_end(Setup *setup) {
  finish_probe(setup);
  if (!TEARS_DOWN) return;
  for (int i = 0; i < setup->replica_count; i++)
    if (setup->engines[i]) engine_destroy(setup->engines[i]);
  if (setup->model) model_destroy(setup->model);
}
