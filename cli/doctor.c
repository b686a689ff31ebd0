// `xfrun doctor`: what this build is made of, what the machine has, what is wrong and the fix.
#include "cli/commands.h"
#include "cli/flag_names.h"
#include "cli/help.h"
#include "cli/self_check.h"
#include "weights/hub/environment.h"

#define PCRE2_CODE_UNIT_WIDTH 8

#include <curl/curl.h>
#include <errno.h>
#include <glob.h>
#include <hdf5.h>
#include <jansson.h>
#include <libgen.h>
#include <nettle/version.h>
#include <pcre2.h>
#include <protobuf-c/protobuf-c.h>
#include <stdarg.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <utf8proc.h>
#include <zlib.h>

// The Makefile defines XFRUN_GPU_TARGETS and XFRUN_SENTENCEPIECE, which no header tells.
#ifdef __clang__
#define COMPILER "clang " __clang_version__
#else
#define COMPILER "gcc " __VERSION__
#endif

static const double GIB = 1 << 30;

__attribute__((format(printf, 2, 3))) static void row(const char *name, const char *format, ...) {
  printf("  %-15s", name);
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  putchar('\n');
  fflush(stdout);  // a broken driver may hang what comes next
}

// The sections that can find problems return how many.
static int problem(const Error *error) {
  Error shown = *error;
  flags_show(shown.message);
  row("PROBLEM", "%s", shown.message);
  return 1;
}

static void show_build(void) {
  puts("Build");
  row("xfrun", XFRUN_VERSION);
  row("compiler", COMPILER);
  row("GPU targets", *XFRUN_GPU_TARGETS ? XFRUN_GPU_TARGETS : "none: built without CUDA");
}

static void show_libraries(void) {
  unsigned major = 0, minor = 0, release = 0;
  H5get_libversion(&major, &minor, &release);
  char pcre[64] = "";
  pcre2_config(PCRE2_CONFIG_VERSION, pcre);
  const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
  puts("Libraries");
  row("protobuf-c", "%s", protobuf_c_version());
  row("HDF5", "%u.%u.%u", major, minor, release);
  row("zlib", "%s", zlibVersion());
  row("SentencePiece", "%s (when built)", XFRUN_SENTENCEPIECE);
  row("PCRE2", "%.*s", (int)strcspn(pcre, " "), pcre);
  row("utf8proc", "%s (Unicode %s)", utf8proc_version(), utf8proc_unicode_version());
  row("Jansson", "%s", jansson_version_str());
  row("Nettle", "%d.%d", nettle_version_major(), nettle_version_minor());
  row("libcurl", "%s (%s)", curl->version, curl->ssl_version ? curl->ssl_version : "no TLS");
}

static int check_device(const EngineOptions *device) {
  Error error = {0};
  if (self_check(device, &error)) {
    row("self-check", "passed");
    return 0;
  }
  error_prepend(&error, "the self-check failed");
  return problem(&error);
}

static int check_cpu(void) {
  Error error = {0};
  puts("CPU");
  Backend *cpu = cpu_backend_create(&(BackendOptions){.type = DTYPE_F32}, &error);
  if (!cpu) return problem(&error);
  row("cpu", "%s, %.1f GiB free", cpu->name, (double)cpu->calls->free_memory(cpu) / GIB);
  cpu->calls->destroy(cpu);
  return check_device(&(EngineOptions){.device = DEVICE_CPU});
}

// Tells a machine whose card is out of use from one that simply has none.
static bool has_nvidia_hardware(void) {
  glob_t devices;
  bool found = false;
  if (glob("/sys/bus/pci/devices/*/modalias", 0, NULL, &devices) != 0) return false;
  for (size_t i = 0; !found && i < devices.gl_pathc; i++) {
    char text[80];
    FILE *file = fopen(devices.gl_pathv[i], "re");
    if (!file) continue;
    // NVIDIA's vendor number, and the class of display controllers.
    found = fgets(text, sizeof text, file) && strstr(text, "v000010DE") && strstr(text, "bc03sc");
    fclose(file);
  }
  globfree(&devices);
  return found;
}

static void show_cuda_version(const char *name, const char *lead, int version) {
  if (version) row(name, "%s%d.%d", lead, version / 1000, version % 1000 / 10);
}

static int check_cuda(void) {
  CudaInfo info;
  Error error = {0};
  puts("CUDA");
  bool usable = cuda_probe(&info, &error);
  show_cuda_version("runtime", "", info.runtime_version);
  show_cuda_version("driver", "supports CUDA ", info.driver_version);
  if (!usable) {
    if (info.driver_version || has_nvidia_hardware()) return problem(&error);
    flags_show(error.message);
    row("cards", "none: %s", error.message);
    return 0;
  }
  int problems = 0, blas = 0;
  bool has_blas = cuda_probe_blas(&blas, &error);
  if (has_blas) row("cuBLASLt", "%d.%d.%d", blas / 10000, blas / 100 % 100, blas % 100);
  if (!has_blas) problems += problem(&error);
  for (int i = 0; i < info.card_count; i++) {
    const CardInfo *card = &info.cards[i];
    char name[24];
    snprintf(name, sizeof name, "cuda:%d", i);
    row(name, "%s, compute capability %d.%d, %.1f GiB", card->name, card->major, card->minor,
        (double)card->memory / GIB);
    if (has_blas) problems += check_device(&(EngineOptions){.device = DEVICE_CUDA, .card = i});
  }
  return problems;
}

static int check_cache(void) {
  HubEnvironment hub;
  Error error = {0};
  puts("Downloads");
  if (!hub_environment(&hub, &error)) return problem(&error);
  const char *password_end = strrchr(hub.endpoint, '@');
  row("hub", "%s%s", password_end ? password_end + 1 : hub.endpoint,
      hub.offline ? " (offline)" : "");
  row("token", *hub.token ? "set" : "none");
  row("cache", "%s", hub.cache);
  // The cache is made on first use, so judge by the nearest folder that exists.
  char *folder = hub.cache;
  while (access(folder, F_OK) != 0 && strlen(folder) > 1) folder = dirname(folder);
  struct statvfs disk;
  if (statvfs(folder, &disk) == 0)
    row("free space", "%.1f GiB", (double)disk.f_bavail * (double)disk.f_frsize / GIB);
  if (hub.offline || access(folder, W_OK | X_OK) == 0) return 0;
  error_format(&error, FAULT_FAILED, "cannot write in %s: %s; set HF_HOME to another folder",
               folder, strerror(errno));
  return problem(&error);
}

ExitStatus command_doctor(const Options *options) {
  (void)options;
  show_build();
  show_libraries();
  int problems = check_cpu();
  problems += check_cuda();
  problems += check_cache();
  if (problems) printf("%d problem%s found.\n", problems, problems == 1 ? "" : "s");
  if (!problems) puts("No problems found.");
  return problems ? EXIT_FAILED : EXIT_DONE;
}
