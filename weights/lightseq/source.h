// A LightSeq file apart from its container: a schema, and values found by part and name.
#pragma once

#include "engine/model/model.h"
#include "weights/container/array.h"

typedef enum {
  SCHEMA_TRANSFORMER,
  SCHEMA_MOE,
  SCHEMA_T5,
  SCHEMA_MT5,
  SCHEMA_GPT,
  SCHEMA_BERT,
  SCHEMA_BERT_CRF,
  SCHEMA_LLAMA,
  SCHEMA_VIT,
} Schema;

typedef enum {
  PART_SOURCE,   // the embedding message, the only one in a file with one stack
  PART_ENCODER,  // GPT's layers too
  PART_TARGET,
  PART_DECODER,
  PART_SETTINGS,
  PART_GATES,  // of a MoE
  PART_LLAMA,  // its layers
  PART_COUNT
} Part;

// Each part's protobuf field name and HDF5 group.
extern const char *const PART_NAMES[PART_COUNT];

typedef struct {
  Part part;
  int layer;  // 0 outside the stacks
} Place;

static inline bool part_has_layers(Part part) {
  return part == PART_ENCODER || part == PART_DECODER || part == PART_LLAMA;
}

// The path of a value in an HDF5 file, by which messages name it for both containers.
typedef struct {
  char text[128];
} ValuePath;
ValuePath value_path(Place, const char *name);

typedef struct Source {
  const char *format;
  Schema schema;
  bool quantized, hard_gate;
  int layers[PART_COUNT];
  // An absent value has a count of 0. The array lasts until another layer of its part is asked for.
  bool (*find)(struct Source *, Place, const char *name, Array *, Error *);
} Source;

static inline bool source_has_two_stacks(const Source *source) {
  return source->schema <= SCHEMA_MT5;
}
static inline bool source_is_t5(const Source *source) {
  return source->schema == SCHEMA_T5 || source->schema == SCHEMA_MT5;
}

// Like `find`, and checks that what is there is numbers.
bool source_numbers(Source *, Place, const char *name, Array *, Error *);

// A single number. `value` is left as it is if the file has none.
bool source_real(Source *, Place, const char *name, double *value, Error *);
// A number of the settings, which must be whole and in the range even when it is absent.
bool source_integer(Source *, const char *name, int least, int most, int *value, Error *);

// How many times `unit` goes into a tensor's count.
bool source_measure(Source *, Place, const char *name, int unit, int *size, Error *);

static inline bool is_index(double value, int count) {
  return value >= 0 && value < count && value == (int)value;
}

// Fills the model's description and search settings, then its tensors.
bool source_describe(Source *, Model *, Error *);
bool source_add_tensors(Source *, Model *, Error *);

// llama.c: its sizes, and its tensors, have nothing in common with the other schemas'.
bool source_describe_llama(Source *, ModelSpec *, Error *);
bool source_add_llama(Source *, Model *, Error *);

// vit.c: after the stack's sizes.
bool source_describe_image(Source *, ModelSpec *, Error *);
