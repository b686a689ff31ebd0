#include "media/spectrum.h"

#include <kiss_fftr.h>
#include <math.h>

void filter_bank_make(FilterBank *bank, int points, int bands, const double *edges,
                      const double *places, bool unit_area) {
  *bank = (FilterBank){points, bands};
  float *weight = bank->weights;
  for (int band = 0, first = 0; band < bands; band++) {
    double left = edges[band], peak = edges[band + 1], right = edges[band + 2];
    while (first <= points / 2 && places[first] <= left) first++;
    bank->spans[band].first = first;
    for (int bin = first; bin <= points / 2 && places[bin] < right; bin++) {
      double height =
          fmin((places[bin] - left) / (peak - left), (right - places[bin]) / (right - peak));
      *weight++ = (float)(unit_area ? height * 2 / (right - left) : height);
      bank->spans[band].count++;
    }
  }
}

Transform *transform_create(const FilterBank *bank) {
  return kiss_fftr_alloc(bank->points, 0, NULL, NULL);
}

void transform_frame(Transform *transform, const FilterBank *bank, const float *frame,
                     float *powers) {
  kiss_fft_cpx bins[MOST_SPECTRUM_POINTS / 2 + 1];
  kiss_fftr(transform, frame, bins);
  const float *weight = bank->weights;
  for (int band = 0; band < bank->bands; band++) {
    const kiss_fft_cpx *bin = bins + bank->spans[band].first;
    float sum = 0;
    for (int i = 0; i < bank->spans[band].count; i++)
      sum += *weight++ * (bin[i].r * bin[i].r + bin[i].i * bin[i].i);
    powers[band] = sum;
  }
}
