#include "weights/weight_file.h"

#include "weights/gguf/gguf.h"
#include "weights/lightseq/lightseq.h"
#include "weights/native/containers.h"

#include <stdlib.h>
#include <string.h>

static bool holds_at(Bytes content, size_t offset, const char *text) {
  size_t length = strlen(text);
  return content.size >= offset + length && memcmp(content.data + offset, text, length) == 0;
}

#define USE_CHECKPOINT "; give xfrun the model's Hugging Face folder or hub id instead"

// Says what a file that we cannot use is likely to be.
static bool explain(Bytes content, Error *error) {
  static const struct {
    size_t offset;
    const char *text, *what;
  } SIGNS[] = {
      {0, "version https://git-lfs",
       "a Git LFS pointer, not the weights; `git lfs pull` fetches them"},
      {4, "TFL3", "a TensorFlow Lite file" USE_CHECKPOINT},
      {0, "\x08", "another kind of protobuf file, perhaps ONNX or TensorFlow" USE_CHECKPOINT},
      {0, "\x93NUMPY", "a NumPy array, not a model"},
      {0, "PK\x03\x04", "a zip archive; unpack it first"},
      {257, "ustar", "a tar archive; unpack it first"},
      {0, "\x1f\x8b", "a gzip file that is damaged or holds no protobuf weights; try unpacking it"},
      {0, "<", "a web page or XML, not a model; did a download fail?"},
      {0, "{", "JSON, not a model; for a Hugging Face checkpoint give its folder"},
  };
  if (content.size == 0) return FAIL(error, "the file is empty");
  for (size_t i = 0; i < sizeof SIGNS / sizeof *SIGNS; i++)
    if (holds_at(content, SIGNS[i].offset, SIGNS[i].text))
      return FAIL(error, "this is %s", SIGNS[i].what);
  if (holds_at(content, 0, "\n"))  // how LightSeq's files and ours begin
    return FAIL(error, "this is not a weight file, or it is cut off or damaged");
  return FAIL(error, "this is not an xfrun, GGUF, LightSeq, safetensors or PyTorch weight file");
}

static bool read_hdf5(Model *model, const char *path, Bytes content, Error *error) {
  Catalog catalog;
  bool ok = catalog_read(path, content, &catalog, error);
  if (ok && native_hdf5_recognise(&catalog))
    ok = native_hdf5_read(model, &catalog, error);
  else if (ok && lightseq_hdf5_recognise(&catalog))
    ok = lightseq_hdf5_read(model, &catalog, error);
  else if (ok)
    ok = FAIL(error, "this HDF5 file is neither xfrun's nor LightSeq's" USE_CHECKPOINT);
  free(catalog.datasets);
  return ok;
}

static bool read_protobuf(Model *model, Bytes content, Error *error) {
  WireFile file;
  bool ok = wire_file_split(model, content, &file, error);
  if (native_protobuf_recognise(&file))
    ok = ok && native_protobuf_read(model, &file, error);
  else if (lightseq_protobuf_recognise(&file))
    ok = ok && lightseq_protobuf_read(model, &file, error);
  else if (ok || error->fault != FAULT_MEMORY)
    ok = explain(content, error);
  free(file.items);
  return ok;
}

// Messages quote names from the file, which must not break the line or steer a terminal.
static void make_printable(char *message) {
  for (char *c = message; *c; c++)
    if ((unsigned char)*c < ' ' || (unsigned char)*c > '~') *c = '?';
}

static bool read_content(Model *model, const char *path, Bytes content, Error *error) {
  if (holds_at(content, 0, "GGUF")) return gguf_read(model, path, content, error);
  if (holds_at(content, 0, "\x89HDF\r\n\x1a\n")) return read_hdf5(model, path, content, error);
  return read_protobuf(model, content, error);
}

bool weight_file_read(Model *model, const char *path, Error *error) {
  Bytes content;
  content.data = model_map_file(model, path, &content.size, error);
  if (!content.data) return false;
  if (read_content(model, path, content, error)) return true;
  make_printable(error->message);
  return FAIL_IN(error, "%s", path);
}
