// The model families of Hugging Face checkpoints. A family turns config.json into a description,
// and gives its tensors the names of engine/model/model.h. It has no forward pass of its own.
#pragma once

#include "weights/checkpoint/config.h"
#include "weights/families/import.h"

// What the checkpoint's class adds to the family's stacks, from the end of the class's name.
typedef enum {
  CLASS_PLAIN = 1,  // the stacks alone, or with the output matrix
  CLASS_ENCODER = 2,
  CLASS_SEQUENCE = 4,
  CLASS_TOKEN = 8,
  CLASS_CTC = 16,
} ModelClass;

// One pair of functions may serve several families, which `traits` tells apart.
typedef struct {
  const char *model_type;
  const char *prefix;  // see Import
  unsigned classes;    // those that xfrun implements
  unsigned traits;
  void (*describe)(ModelSpec *, Config *, ModelClass, unsigned traits);
  void (*import)(Import *, Config *, unsigned traits);
  const char *class_stem;  // how its classes' names begin, if not as model_type does; may be NULL
} Family;

// Each ends with an empty row.
extern const Family T5_FAMILIES[], BART_FAMILIES[], GPT2_FAMILIES[], LLAMA_FAMILIES[],
    GEMMA_FAMILIES[], HUNYUAN_FAMILIES[], PHI3_FAMILIES[], MIXTURE_FAMILIES[], BERT_FAMILIES[],
    MODERNBERT_FAMILIES[], VIT_FAMILIES[], WHISPER_FAMILIES[], WAV2VEC2_FAMILIES[];

// Finds the family of a config.json, and sets the model's description and labels. NULL on failure.
const Family *family_describe(Model *, Config *);

// For the usual case, in which the heads share the width evenly and each has its own keys. Sets the
// stack's heads and attention scale; its width must be set.
void family_split_heads(StackSpec *, Config *, const char *heads_key);

// A number of layers for which a StackSpec has room, even after a failure.
int family_layers(Config *, const char *key);
// If there is a list layer_types, it decides which layers have the window.
void family_read_layer_types(StackSpec *, Config *, int window);
