#include "cli/setup.h"

#include "base/machine.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "tasks/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool parse_devices(Setup *setup, Error *error) {
  const char *list = option_value(setup->options, "device");
  setup->automatic = !list || option_is(list, "auto");
  for (const char *text = setup->automatic ? "cuda" : list;; text++) {
    if (setup->replica_count == MAX_REPLICAS)
      return FAIL_USAGE(error, "--device lists more than %d devices", MAX_REPLICAS);
    size_t size = strcspn(text, ",");
    EngineOptions *device = &setup->devices[setup->replica_count++];
    *device = device_options(&setup->options->settings->wishes);
    if (!device_parse((Slice){text, size}, device))
      return FAIL_USAGE(
          error, "--device takes auto, or cpu, cuda or cuda:N in a comma list, not '%.80s'", list);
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
    if (!strcmp(OPTIONS[i].name, "device")) return option_applies(&OPTIONS[i], command);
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

static void show_news(void *context, xfrun_news news, const char *text, double fraction) {
  (void)context;
  if (news == XFRUN_PROGRESS) report_status(fraction, "%s", text);
  if (news == XFRUN_NOTE) report_note("%s", text);
  if (news == XFRUN_WARNING) report_warning("%s", text);
}

bool setup_load(Setup *setup, Error *error) {
  const Options *options = setup->options;
  if (!options->model && !(option_value(options, "from") && option_value(options, "to")))
    return FAIL_USAGE(error, "give a model with -m: a weight file, a folder or a hub id%s",
                      options->command == COMMAND_TRANSLATE ? "; or give --from and --to" : "");
  xfrun_listen(options->settings, show_news, NULL);
  if (options->command != COMMAND_SERVE &&
      !xfrun_set(options->settings, "task", COMMANDS[options->command].name, error))
    return false;
  setup->held = xfrun_model_open(options->model, options->settings, error);
  report_status_clear();
  if (!setup->held) return false;
  setup->model = setup->held->model;
  if (!options->model) setup->model_name = setup->held->pair_name;
  return true;
}

bool setup_adopt(Setup *setup, Model *model, const char *name, Error *error) {
  setup->held = model ? model_adopt(model, error) : NULL;
  setup->model = setup->held ? model : NULL;
  setup->model_name = name;
  return setup->held != NULL;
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

static xfrun_engine *open_engine(Setup *setup, const EngineOptions *device, Error *error) {
  xfrun_settings *settings = setup->options->settings;
  char name[16] = "cpu", threads[16];
  if (device->device == DEVICE_CUDA) snprintf(name, sizeof name, "cuda:%d", device->card);
  snprintf(threads, sizeof threads, "%d", device->threads);
  bool ok = xfrun_set(settings, "device", name, error) &&
            (!device->threads || xfrun_set(settings, "threads", threads, error)) &&
            (!device->dtype || xfrun_set(settings, "dtype", dtype_name(device->dtype), error)) &&
            (!setup->options->verbose || setup->options->command == COMMAND_SERVE ||
             xfrun_set(settings, "time_device", "true", error));
  return ok ? xfrun_engine_open(setup->held, settings, error) : NULL;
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
    setup->engines[i] = open_engine(setup, device, error);
    if (!setup->engines[i]) return false;
  }
  if (setup->automatic) {
    char text[256];
    setup_describe(setup, text, sizeof text);
    report_note("using %s: %s", setup->has_cuda ? "cuda:0" : "cpu", text);
  }
  return true;
}

Engine *setup_bare_engine(const Setup *setup) { return setup->engines[0]->engine; }

void setup_describe(const Setup *setup, char *text, size_t size) {
  const xfrun_value *first = xfrun_engine_status(setup->engines[0]);
  const char *name = xfrun_get_text(first, "device"),
             *quantization = xfrun_get_text(first, "quantize");
  char count[32] = "", weights[32] = "";
  bool alike = true;
  for (int i = 1; i < setup->replica_count; i++)
    alike =
        alike && !strcmp(name, xfrun_get_text(xfrun_engine_status(setup->engines[i]), "device"));
  if (setup->replica_count > 1)
    snprintf(count, sizeof count, alike ? "%d x " : "%d devices, first ", setup->replica_count);
  if (*quantization) snprintf(weights, sizeof weights, ", %s weights", quantization);
  snprintf(text, size, "%s%s, %s%s", count, name, xfrun_get_text(first, "dtype"), weights);
}

void setup_close_engines(Setup *setup) {
  for (int i = 0; i < setup->replica_count; i++) {
    xfrun_engine_close(setup->engines[i]);
    setup->engines[i] = NULL;
  }
}

void setup_end(Setup *setup) {
  finish_probe(setup);
  if (!TEARS_DOWN) return;
  setup_close_engines(setup);
  xfrun_model_close(setup->held);
}
