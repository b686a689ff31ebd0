#include "weights/lightseq/source.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>

const char *const PART_NAMES[PART_COUNT] = {"src_embedding", "encoder_stack", "trg_embedding",
                                            "decoder_stack", "model_conf",    "lang2gate",
                                            "decoder_layers"};

ValuePath value_path(Place place, const char *name) {
  ValuePath path;
  if (part_has_layers(place.part))
    snprintf(path.text, sizeof path.text, "%s/%d/%s", PART_NAMES[place.part], place.layer, name);
  else
    snprintf(path.text, sizeof path.text, "%s/%s", PART_NAMES[place.part], name);
  return path;
}

bool source_numbers(Source *source, Place place, const char *name, Array *array, Error *error) {
  if (!source->find(source, place, name, array, error)) return false;
  return array->count == 0 || array_is_numeric(array) ||
         FAIL(error, "%s does not hold little-endian numbers", value_path(place, name).text);
}

bool source_real(Source *source, Place place, const char *name, double *value, Error *error) {
  Array array;
  if (!source_numbers(source, place, name, &array, error)) return false;
  if (array.count == 0) return true;
  *value = array_value(&array, 0);
  return (array.count == 1 && isfinite((float)*value)) ||
         FAIL(error, "%s is not one finite number", value_path(place, name).text);
}

bool source_integer(Source *source, const char *name, int least, int most, int *value,
                    Error *error) {
  Place place = {PART_SETTINGS, 0};
  double real = *value;
  if (!source_real(source, place, name, &real, error)) return false;
  if (real < least || real > most || real != floor(real))
    return FAIL(error, "%s must be a whole number from %d to %d, not %g",
                value_path(place, name).text, least, most, real);
  *value = (int)real;
  return true;
}

bool source_measure(Source *source, Place place, const char *name, int unit, int *size,
                    Error *error) {
  Array array;
  if (!source_numbers(source, place, name, &array, error)) return false;
  if (array.count == 0) return FAIL(error, "%s is missing", value_path(place, name).text);
  if (array.count % unit != 0 || array.count / unit > INT_MAX / 4)
    return FAIL(error, "%s has %lld values, which does not fit the width %d",
                value_path(place, name).text, (long long)array.count, unit);
  *size = (int)(array.count / unit);
  return true;
}
