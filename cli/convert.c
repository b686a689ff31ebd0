// xfrun convert: writes any model that loads as one of xfrun's own weight files.
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/model_files.h"
#include "cli/setup.h"
#include "weights/save.h"

#include <sys/stat.h>

static bool show_progress(void *path, double fraction) {
  report_status(fraction, "writing %s", (const char *)path);
  return !interrupt_pending();
}

static bool check_options(const Options *options, Error *error) {
  if (!options->output) return FAIL_USAGE(error, "give the file to write with -o");
  if (container_of_path(options->output) == CONTAINER_NONE)
    return FAIL_USAGE(error, "-o %s: the name must end in .pb, .pb.gz, .h5 or .hdf5",
                      options->output);
  if (options->stored_quantization && options->stored_type &&
      !option_is(options->stored_type, "auto"))
    return FAIL_USAGE(error, "--dtype and --quantize both set the matrices' type; give one");
  struct stat out;
  return stat(options->output, &out) != 0 ||
         model_files_spare(options, options->output, &out, false, error);
}

static bool save(const Model *model, const Options *options, Error *error) {
  const char *type =
      options->stored_quantization ? options->stored_quantization : options->stored_type;
  SaveOptions settings = {.type = type ? dtype_from_name(type) : DTYPE_NONE,
                          .progress = show_progress,
                          .context = (void *)options->output};
  interrupt_defer();  // saving then stops at the next tensor, and removes its unfinished file
  bool ok = model_save(model, options->output, &settings, error);
  report_status_clear();
  interrupt_obey();
  struct stat status;
  if (ok && stat(options->output, &status) == 0)
    report_note("wrote %s: %d tensors, %.1f MB", options->output, model->tensor_count,
                (double)status.st_size / 1e6);
  return ok;
}

ExitStatus command_convert(const Options *options) {
  Error error = {0};
  Setup setup;
  bool ok = setup_begin(&setup, options, &error) && check_options(options, &error) &&
            setup_load(&setup, &error) && save(setup.model, options, &error);
  setup_end(&setup);
  return ok ? EXIT_DONE : report_error(&error);
}
