#include "weights/native/tensor_type.h"

#include "base/blocks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TypeName tensor_type_name(const Tensor *t) {
  TypeName name;
  if (t->group && !t->blocks)
    snprintf(name.text, sizeof name.text, "%s/%d/%s%s", dtype_name(t->type), t->group,
             t->half_scales ? "fp16" : "fp32", t->offsets ? "/offsets" : "");
  else
    snprintf(name.text, sizeof name.text, "%s", t->blocks ? t->blocks->name : dtype_name(t->type));
  return name;
}

void tensor_set_type(Tensor *t, const char *name) {
  if (block_format(name)) {
    tensor_set_blocks(t, block_format(name));
    return;
  }
  char levels[8];
  size_t length = strcspn(name, "/");
  snprintf(levels, sizeof levels, "%.*s", (int)length, name);
  t->type = dtype_from_name(levels);
  t->group = name[length] ? (int)(strtoul(name + length + 1, NULL, 10) & INT32_MAX) : 0;
  t->half_scales = strstr(name, "/fp16") != NULL;
  if (strcmp(tensor_type_name(t).text, name) != 0) t->type = DTYPE_NONE;
}
