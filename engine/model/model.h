// A model in host memory, whatever file it came from: a description, search defaults, named
// tensors and the tokenizer's files. Families differ only in this data.
//
// Tensor names, with S = "encoder" or "decoder", N a layer number from 0, and D the stack's width.
// Matrices are [outputs, inputs]; vectors have one row. Brackets mark optional tensors.
//
//   S.embedding                    [vocabulary, D]; without the decoder's, the encoder's serves
//   [S.embedding_bias]             added to every input row (BERT's token type 0)
//   [encoder.second_segment]       takes its place in the second segment of a pair (type 1)
//   [S.positions]                  [position_offset + max_positions, D]; sinusoids are tabulated
//   [S.relative_bias]              [buckets, heads], T5's, for every layer's self-attention
//   [S.rotary_frequencies]         radians a position for each rotated pair; a row a rotation
//   S.languages                    with spec.languages: [languages, D]
//   [encoder.language_experts]     each source language's expert in every layer, or -1
//   [S.embedding_norm] [S.final_norm]       norms: NAME.scale and [NAME.bias]
//   S.N.self.norm  S.N.ff.norm              before the sub-layer, or after it with `post_norm`;
//                                           before the first there may be none
//   S.N.self.{q,k,v,out}                    products: NAME.weight and [NAME.bias]
//   [S.N.self.{q,k}_norm]                   norms over each head
//   S.N.ff.up  [S.N.ff.gate]  S.N.ff.down   down(act(up x)), or down(act(gate x) * up x)
//   S.N.ff.router  S.N.ff.E.{up,gate,down}  in their place, with experts: E is one's number
//   [S.N.self.out_norm] [S.N.ff.out_norm]   norms of a branch, before it joins the stream
//   decoder.N.cross.{norm,q,k,v,out}        only with an encoder, whose width k and v take in
//   [decoder.output.weight]        without it, the decoder's embedding serves
//   [decoder.output.bias]
//   encoder.patches.weight         with an ImageSpec: [D, a patch's bytes], added to its row
//   encoder.convolution.{0,1}      with INPUT_AUDIO: products over three frames side by side
//   [head.dense] [head.output]     products after the last stack; see HeadKind
//   [head.dense2] to [head.dense4] more of them in a HEAD_VECTOR
//   [head.norm]                    before head.output
//   [head.crf.start] [head.crf.end] [head.crf.transitions]    the last is [to, from]
#pragma once

#include "engine/model/ctc.h"
#include "engine/model/image.h"
#include "engine/model/settings.h"
#include "engine/model/speech.h"
#include "kernels/ops.h"

enum { MAX_LAYERS = 1024, MAX_ROTATIONS = 2, NO_ROTATION = -1, MAX_DENSE = 4 };

// What may differ from layer to layer. All zeros is a plain layer.
typedef struct {
  int window;           // a query sees only keys less than this far from it; 0: all
  int rotation;         // its row of S.rotary_frequencies, or NO_ROTATION
  int experts, chosen;  // how many there are, and how many each token uses; 0: none
  int ff_size;          // of the layer or of each expert; 0: the stack's
} LayerSpec;

// The second is Whisper's, and the third that of ctc.h.
typedef enum { INPUT_TOKENS, INPUT_AUDIO, INPUT_FRAMES } InputKind;

typedef struct {
  int vocabulary;  // 0 unless there is such a stack and it takes tokens
  int layers, width, heads, kv_heads, head_size, ff_size;
  int max_positions;    // the longest sequence; 0: no limit
  int position_offset;  // the row of S.positions for position 0
  float embedding_scale;
  float attention_scale;  // multiplies q.k
  float attention_cap;    // scores become cap * tanh(score / cap); 0: none
  int long_after;  // a sequence of more positions takes the last rotation throughout; 0: none
  bool chosen_sum_to_one;  // the weights of a token's experts are scaled so that they do
  InputKind input;
  LayerSpec layer[MAX_LAYERS];
} StackSpec;

static inline bool stack_exists(const StackSpec *stack) {
  return stack->vocabulary || stack->input != INPUT_TOKENS;
}

static inline int stack_ff_size(const StackSpec *stack, int layer) {
  return stack->layer[layer].ff_size ? stack->layer[layer].ff_size : stack->ff_size;
}

typedef enum {
  HEAD_NONE,
  HEAD_VECTOR,    // head.dense after pooling, as part of the embedding
  HEAD_SEQUENCE,  // [head.dense] and head.output on the first token, or on a decoder's last
  HEAD_TOKEN,     // the same on every token
  HEAD_CRF,       // the same, then the best path
} HeadKind;

// What becomes of the rows of S.languages; see language_pair.h.
typedef enum {
  LANGUAGES_NONE,
  LANGUAGES_ADDED,         // to every row of their side
  LANGUAGES_LEAD,          // as a row before the input's, and in place of the decoder's start token
  LANGUAGES_TARGET_LEADS,  // the same, with the target language on both sides
} LanguageRows;

typedef struct {
  bool chosen;
  int from, to;
} LanguagePair;

typedef struct {
  StackSpec encoder, decoder;
  NormKind norm;
  float norm_epsilon;
  bool post_norm;
  Activation activation;
  bool attention_scale_by_layer;  // layer N's attention scores are also divided by N + 1
  float output_scale;             // multiplies the logits, before their bias
  float output_cap;               // logits become cap * tanh(logit / cap); 0: none
  bool norm_after_rotation;       // of q and k, which otherwise have their norms first
  int relative_max_distance;      // with S.relative_bias
  float rotary_scale;             // multiplies the cosines and sines
  // This token takes the row of S.positions with its own number, and uses up no position
  // (RoBERTa, M2M100). -1: none.
  int32_t position_pad_id;
  // This token is left out of an encoder's input but uses up a position (LightSeq). -1: none.
  int32_t masked_id;
  LanguageRows languages;
  HeadKind head;
  Activation head_activation;  // after head.dense
  Activation later_activations[MAX_DENSE - 1];
  bool head_reads_mean;  // of all tokens, in place of the first
  bool multi_label;      // each of the head's outputs is a yes or no of its own
  bool causal_encoder;   // a token sees none that follows it
  int vector_width;      // what `embed` keeps of a vector by default; 0: all
  ImageSpec image;
  SpeechSpec speech;     // with INPUT_AUDIO
  CtcSpec ctc;           // with INPUT_FRAMES
  bool regression;       // the head's outputs are values, and no probabilities
  Pooling pooling;       // what `embed` does by default
  bool normalize;        // and whether it then scales to length 1
  int max_input_tokens;  // the tokenizer's or the folder's own limit; 0: none
  bool truncates_left;   // a longer text loses its start, not its end
  bool overflows_fp16;   // so that half precision means bf16
  bool dequantize;       // stored 8-bit weights are widened unless quantisation is asked for
} ModelSpec;

static inline bool model_is_ctc(const ModelSpec *spec) {
  return spec->encoder.input == INPUT_FRAMES;
}

static inline bool has_leading_row(const ModelSpec *spec) {
  return spec->languages >= LANGUAGES_LEAD;
}

// That row is made from this token, whose embedding the position table then cancels.
static inline int32_t leading_id(const ModelSpec *spec) { return spec->masked_id == 0; }

// After "head.".
static inline const char *dense_name(int i) {
  static const char *const NAMES[MAX_DENSE] = {"dense", "dense2", "dense3", "dense4"};
  return NAMES[i];
}

// The floats in a row of the encoder's features; 0 if it takes tokens.
static inline int model_feature_width(const ModelSpec *spec) {
  return spec->encoder.input == INPUT_AUDIO ? FRAMES_A_POSITION * spec->speech.bands : 0;
}

// A file that travels with the weights, such as "spiece.model".
typedef struct {
  const char *name;
  const void *data;
  size_t size;
} Asset;

// A task that the checkpoint knows by a text prefix, such as T5's "translation_en_to_de".
typedef struct {
  const char *name, *prefix;
  Settings search;  // complete: the model's defaults with the task's on top
} Preset;

typedef struct Model {
  const char *format;  // of the file it came from, for people
  const char *family;  // for people: nothing in the engine looks at it
  ModelSpec spec;
  Settings search;
  LanguagePair pair;  // of a model with spec.languages
  Tensor *tensors;
  Asset *assets;
  Preset *presets;
  const char **labels;    // of the head's outputs; may be none
  const char **warnings;  // what the loader wants the user to know
  int tensor_count, asset_count, preset_count, label_count, warning_count;
  struct ModelStore *store;
} Model;

// An empty model with neutral values: scales of 1, ids of -1, settings_defaults().
Model *model_create(Error *);
void model_destroy(Model *);

// Memory and read-only file mappings that live as long as the model. Memory is zeroed.
void *model_allocate(Model *, size_t bytes, Error *);
char *model_copy_string(Model *, const char *text, Error *);
bool model_copy_ids(Model *, const int32_t *ids, int count, IdList *copy, Error *);
const void *model_map_file(Model *, const char *path, size_t *size, Error *);

// These copy names and strings. Data, scales and id lists must already live as long as the model.
// A second tensor or asset of one name is an error. Adding moves the array that it adds to.
bool model_add_tensor(Model *, Tensor, Error *);
bool model_add_asset(Model *, Asset, Error *);
bool model_add_preset(Model *, Preset, Error *);
bool model_add_label(Model *, const char *label, Error *);
bool model_add_warning(Model *, const char *text, Error *);

// NULL if there is none. The name is a printf format.
const Tensor *model_tensor(const Model *, const char *name, ...)
    __attribute__((format(printf, 2, 3)));
const Asset *model_asset(const Model *, const char *name);
bool model_has_segments(const Model *);

// Makes a decoder's tensors and description an encoder's, and forgets its output matrix.
bool model_turn_into_encoder(Model *, Error *);

// Checks the description's ranges, and that the tensors are exactly those it calls for, in the
// right shapes. Every loader ends with this, and the engine relies on it.
bool model_check(const Model *, Error *);

// Whether `--quantize` applies to this tensor: the matrices of products and embeddings.
bool model_tensor_quantizes(const Tensor *);
// Whether it is one of those that rounding to 8 bits would harm too much, and is left as it is.
bool model_tensor_is_fragile(const Model *, const Tensor *);
