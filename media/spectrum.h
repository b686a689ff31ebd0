// Power spectra of short frames, summed into bands by triangular filters.
#pragma once

#include "base/error.h"

enum { MOST_SPECTRUM_POINTS = 512, MOST_BANDS = 256 };

typedef struct {
  int points, bands;
  struct {
    int first, count;  // of the spectrum's bins
  } spans[MOST_BANDS];
  float weights[MOST_SPECTRUM_POINTS + 2];  // of one band after the other; a bin is in two at most
} FilterBank;

// Band b rises from edges[b] to edges[b + 1] and falls to edges[b + 2]. `places` has each of the
// points / 2 + 1 bins on the same scale. With `unit_area` a band is scaled by 2 / its width.
void filter_bank_make(FilterBank *, int points, int bands, const double *edges,
                      const double *places, bool unit_area);

// One thread's means to transform frames. Free it with free().
typedef struct kiss_fftr_state Transform;
Transform *transform_create(const FilterBank *);  // NULL without memory
// From a frame of bank->points windowed samples to the power in each band.
void transform_frame(Transform *, const FilterBank *, const float *frame, float *powers);
