// An encoder's input that is numbers and not tokens: a row for each position.
#pragma once

typedef struct {
  const float *values;  // borrowed; [rows][width]
  int rows, width;
} Features;
