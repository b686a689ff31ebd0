#include "cli/lines/fingerprint.h"

#include "base/printing.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

static uLong add(uLong sum, const void *data, size_t size) {
  return size ? crc32_z(sum, data, size) : sum;
}

static uLong add_text(uLong sum, const char *text) {
  return text ? add(sum, text, strlen(text) + 1) : sum;
}

// Files count by their contents and precision by its outcome. The rest of these only change speed.
static bool may_differ(const Option *option) {
  static const char *const names[] = {"batch", "fixed-batches", "resume", "format", "input-format"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (!strcmp(option->name, names[i])) return true;
  if (!strcmp(option->name, "cache-dtype")) return false;
  bool is_file = option->kind == VALUE_PATH && !option_takes_contents(option);
  return is_file || !strcmp(option->group, "Device") || !strcmp(option->group, "General");
}

static void print_sum(FILE *out, uLong sum, const char *lead, const char *name) {
  fprintf(out, "%08x %s%s\n", (unsigned)sum, lead, name);
}

bool fingerprint_run(const Work *work, const Source *input, const Source *target, uint32_t model,
                     const char *precision, Text *text, Error *error) {
  FILE *out = printing_begin(text, error);
  if (!out) return false;
  const Options *options = work->options;
  print_sum(out, add_text(0, XFRUN_VERSION), "the ", "version of xfrun");
  print_sum(out, options->command, "the ", "command");
  print_sum(out, add(input->checksum, &input->total, sizeof input->total), "the ", "input");
  print_sum(out, target->checksum, "the ", "target");
  print_sum(out, model, "the ", "model");
  print_sum(out, add_text(0, precision), "the ", "precision");
  print_sum(out, work->input_format, "the ", "input format");
  print_sum(out,
            add_text(work->output_format,
                     option_is(options->format, "srt") || option_is(options->format, "vtt")
                         ? options->format
                         : NULL),
            "the ", "output format");
  for (int i = 0; i < OPTION_COUNT; i++) {
    const Option *option = &OPTIONS[i];
    if (!option_applies(option, options->command) || may_differ(option)) continue;
    print_sum(out, options->sums[i], "--", option->name);
  }
  return printing_end(out, error);
}
