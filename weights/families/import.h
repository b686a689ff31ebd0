// Moves a checkpoint's tensors into a model, under the names of engine/model/model.h. Tensors stay
// in the mapped file unless they must be rearranged. As with Config, the first failure is kept and
// later calls do nothing. Shapes are left to model_check.
#pragma once

#include "weights/checkpoint/state_dict.h"

typedef struct {
  Model *model;
  StateDict *dict;
  const char *prefix;  // such as "bert.": their names may have it or not
  Error *error;
  bool failed;
  size_t taken_bytes;
  const char *described_by;  // a file's name; NULL: config.json
} Import;

typedef enum {
  LINEAR,
  LINEAR_NO_BIAS,
  LAYER_NORM,
  LAYER_NORM_NO_BIAS,
  RMS_NORM,
  RMS_NORM_PLUS_ONE,   // the stored scale is one less than the real one
  LINEAR_TRANSPOSED,   // stored [inputs, outputs], with a bias
  LINEAR_FIRST_THIRD,  // one of three such products that are stored side by side
  LINEAR_SECOND_THIRD,
  LINEAR_LAST_THIRD,
} ModuleKind;

// A module's tensors are its name plus ".weight" and ".bias". A table ends with an empty row.
typedef struct {
  const char *ours, *theirs;
  ModuleKind kind;
  int first, count;  // with a count, only those outputs of a LINEAR or LINEAR_NO_BIAS
} Module;

// Their tensor, or NULL.
StoredTensor *import_find(Import *, const char *theirs);
void import_tensor(Import *, const char *ours, const char *theirs);
// One row of their matrix, if it has that many.
void import_row(Import *, const char *ours, const char *theirs, int64_t row);
// One of `count` matrices of `rows` rows that their tensor holds, one after the other.
void import_stacked(Import *, const char *ours, const char *theirs, int index, int count,
                    int64_t rows);
// Says that the tensors with this in their names belong to a part that xfrun leaves out.
void import_pass_over(Import *, const char *part);
// Two of their vectors as the rows of a matrix.
void import_rows(Import *, const char *ours, int width, const char *first, const char *second);
void import_module(Import *, Module);
// For each layer N, the table's modules from "`theirs`.N." to "`stack`.N.".
void import_layers(Import *, const char *stack, const char *theirs, int layers,
                   const Module *table);

// Their names for the token embeddings and the output matrix; NULL for those the model lacks.
typedef struct {
  const char *shared, *encoder, *decoder, *output;
  bool tied;  // the output may be left out of the file, and is expected to equal the embedding
  bool stray_output;  // if tied, a stored output that differs is a converter's leftover
} Embeddings;

// A file holds any one of the names of a tied group, or several. If they differ, each is used as
// it is stored, as transformers does, except for a stray output.
void import_embeddings(Import *, Embeddings);

// A new fp32 tensor of zeros for the caller to fill in; NULL after a failure.
float *import_computed(Import *, const char *ours, int64_t rows, int64_t columns);
// Their tensor, which must have this shape, as fp32 for the caller to free; NULL after a failure.
float *import_floats(Import *, const char *theirs, int64_t rows, int64_t columns);
// Their convolution's weight is [outputs, channels, taps]. Ours has each tap's channels together,
// as rows lie, and is multiplied by `factor`. The bias is left to the caller.
void import_taps(Import *, const char *ours, const char *theirs, int outputs, int channels,
                 int taps, float factor);
// Gives a second name to one of the model's tensors.
void import_alias(Import *, const char *ours, const char *existing);
void import_warn(Import *, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Warns of tensors that were left over, and says whether all went well.
bool import_finish(Import *);
