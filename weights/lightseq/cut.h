// Cuts tensors out of a LightSeq file. It stores a product's matrix as [inputs, outputs], often
// several side by side, so each is copied and transposed.
#pragma once

#include "weights/lightseq/source.h"

typedef struct {
  Source *source;
  Model *model;
  Error *error;
  const StackSpec *spec;
  const char *stack;  // "encoder" or "decoder"
  Part embedding, layers;
} Mapper;

typedef struct {
  char text[96];
} Name;

Name name_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

// A stored tensor and its shape, and which of its columns to take.
typedef struct {
  Place place;
  const char *name;
  int64_t rows, columns;
  int64_t first, count;
  bool transpose;
  const char *range;    // in an int8 file the value that holds its clip_max; NULL if it stays float
  int range_index;      // which element of that
  int expert, experts;  // unless `experts` is 0, the file has so many of this shape in a row
} Cut;

static inline Cut cut_whole(Place place, const char *name, int64_t rows, int64_t columns) {
  return (Cut){.place = place, .name = name, .rows = rows, .columns = columns, .count = columns};
}

bool cut_take(Mapper *, const Cut *, Tensor *);
bool cut_add(Mapper *, Cut, Name);
// Adds an fp32 tensor of zeros, for the caller to fill in.
float *cut_add_zeros(Mapper *, Name, int rows, int columns);

// vit.c: the class token and the patches' product.
bool cut_add_patches(Mapper *);
