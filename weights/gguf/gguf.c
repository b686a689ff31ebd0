#include "weights/gguf/gguf.h"

#include "base/names.h"
#include "weights/gguf/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The files of a split model are NAME-00001-of-00003.gguf and so on.
#define SPLIT_ENDING "-%05d-of-%05d.gguf"

bool gguf_later_file(const char *first, int number, char path[PATH_MAX]) {
  const char *of = strrchr(first, '-');
  int count = of ? (int)(strtoul(of + 1, NULL, 10) % 100000) : 0;
  char ending[32];
  snprintf(ending, sizeof ending, SPLIT_ENDING, 1, count);
  return number <= count && name_ends_with(first, ending) &&
         snprintf(path, PATH_MAX, "%.*s" SPLIT_ENDING, (int)(strlen(first) - strlen(ending)), first,
                  number, count) < PATH_MAX;
}

static void add_later_files(Gguf *gguf, const char *path) {
  Config *metadata = &gguf->metadata;
  int count = config_count(metadata, "split.count", 1);
  if (count < 2) return;
  char ending[32], other[PATH_MAX];
  snprintf(ending, sizeof ending, SPLIT_ENDING, 1, count);
  if (!metadata->failed && (config_count(metadata, "split.no", 0) || !name_ends_with(path, ending)))
    metadata->failed =
        !FAIL(metadata->error, "this is one of a model's %d files; give the one that ends in %s",
              count, ending);
  for (int i = 2; !metadata->failed && gguf_later_file(path, i, other); i++) {
    Bytes content;
    content.data = model_map_file(gguf->model, other, &content.size, metadata->error);
    metadata->failed = !content.data;
    if (content.data) gguf_parse(gguf, content);
    if (content.data && metadata->failed) error_prepend(metadata->error, "%s", other);
  }
}

bool gguf_read(Model *model, const char *path, Bytes content, Error *error) {
  Gguf gguf = {.model = model, .metadata = {json_object(), "GGUF metadata", error, false}};
  if (!gguf.metadata.json) return FAIL_MEMORY(error);
  model->format = "GGUF";
  gguf_parse(&gguf, content);
  if (!gguf.metadata.failed) add_later_files(&gguf, path);
  const Architecture *architecture = gguf.metadata.failed ? NULL : gguf_describe(&gguf);
  bool ok = architecture && gguf_take_tensors(&gguf, architecture) &&
            gguf_take_vocabulary(&gguf, architecture);
  gguf_close(&gguf);
  return ok;
}
