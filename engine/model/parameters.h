// The one list of the tensors that a description calls for. The check, the random shapes and
// bench's floor walk it, so a new tensor is a line in parameters.c and its use in engine/network.c.
#pragma once

#include "engine/model/model.h"

typedef enum {
  PARAMETER_TABLE,    // the tensor NAME
  PARAMETER_NORM,     // NAME.scale and perhaps NAME.bias
  PARAMETER_PRODUCT,  // NAME.weight and perhaps NAME.bias
} ParameterKind;

enum { ANY_SIZE = -1 };

typedef struct {
  const char *name;  // in full, such as "decoder.3.ff.17.up"
  const char *role;  // without the stack and the numbers, such as "ff.up"
  ParameterKind kind;
  bool required;
  int rows, columns;       // either may be ANY_SIZE
  const StackSpec *stack;  // inside the description
  int layer, expert;       // -1: none
} Parameter;

// The part lasts only for the call. Returning false ends the walk.
typedef bool (*ParameterVisitor)(void *context, const Parameter *);

// Visits the parts of both stacks, whose sizes must be in range. The head's are not among them:
// their shapes follow from each other, not from the description.
bool parameters_visit(const ModelSpec *, ParameterVisitor, void *context);

// The part's table, scale or weight; NULL if the model has none.
const Tensor *parameter_tensor(const Model *, const Parameter *);
const char *parameter_suffix(const Parameter *);  // "", ".scale" or ".weight"
