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

static bool choose_pair_model(Setup *setup, Error *error) {
  const Options *options = setup->options;
  if (!options->from || !options->to)
    return FAIL_USAGE(error, "give a model with -m: a weight file, a folder or a hub id%s",
                      options->command == COMMAND_TRANSLATE ? "; or give --from and --to" : "");
  if (!language_opus_model(options->from, options->to, setup->pair_model, sizeof setup->pair_model,
                           error))
    return false;
  setup->model_name = setup->pair_model;
  report_note("no model given: using %s", setup->model_name);
  return true;
}

bool setup_load(Setup *setup, Error *error) {
  if (!setup->model_name && !choose_pair_model(setup, error)) return false;
  LoadOptions load = {.tokenizer = setup->options->tokenizer, .progress = show_download};
  setup->model = model_load(setup->model_name, &load, error);
  report_status_clear();
  if (!setup->model) return false;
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
