// The op list: the one seam between the engine and a device. A program is a flat array of these
// already fused ops, run in order over a number of rows. Every pointer is device memory.
// Sums, norms and softmax are fp32 whatever the stored type, except that a product of 8-bit weights
// may round its inputs to their type, and sum as the hardware for that type does.
#pragma once

#include "base/tensor.h"

// A row-major view; the op says how many columns it uses. `stride` counts elements.
// "Stream" rows are always fp32, "activation" rows have the back end's type.
typedef struct {
  void *data;
  int64_t stride;
  DType type;
} Rows;

// A weight matrix in a back end's own layout. Each back end's record begins with this struct.
typedef struct {
  int outputs, inputs;
  bool gated;          // it holds two halves of `outputs` rows each
  double weight_size;  // bytes that it holds for each weight
  int experts;         // unless 0, it is so many matrices of this shape, for OP_EXPERTS
} Matrix;

typedef enum { NORM_NONE, NORM_LAYER, NORM_RMS } NormKind;

typedef struct {
  NormKind kind;
  float epsilon;
  const float *scale;
  const float *bias;  // may be NULL
} Norm;

typedef enum {
  ACTIVATION_NONE,
  ACTIVATION_RELU,
  ACTIVATION_GELU,  // the erf form
  ACTIVATION_GELU_TANH,
  ACTIVATION_SILU,
  ACTIVATION_TANH,
} Activation;

// In a decode step, rows come in groups of `beams`, a group for each request. Row r belongs to slot
// slots[r / beams], and its state is at index slot * beams + r % beams of the per-beam tables.
// A slot of -1 marks padding, whose rows are idle.
typedef struct {
  const int32_t *slots;
  int beams;
} RowMap;

// out = table[token] * scale + position_table[position + position_offset] + bias
// Packed (map.slots is NULL): row r has tokens[r] and positions[r].
// Decode: both are per-beam tables, and `positions` holds lengths: the position is one less, and
// a length of 0 marks an idle row. Idle rows become zeros.
typedef struct {
  const Matrix *table;
  RowMap map;
  const int32_t *tokens, *positions;
  float scale;
  const float *position_table;  // [positions][table->inputs], or NULL
  int position_offset;
  int32_t pad_token;  // this token takes row `pad_token` of the position table instead; -1: none
  const float *bias;  // may be NULL
  Rows out;           // stream
} EmbedOp;

// y = activation(scale * norm(in) * weight^T + bias)
// Gated: y = activation(first half) * second half, each half with its own part of the bias.
// Without `residual`, out = y. With it, out = residual_norm(out) + y: that norm serves post-norm
// models, whose stream holds the sum before its norm.
typedef struct {
  Rows in;  // stream or activation; always stream if there is a norm
  Norm norm;
  const Matrix *weight;
  float scale;
  const float *bias;  // [outputs], gated [2 * outputs], or NULL
  Activation activation;
  bool residual;
  Norm residual_norm;
  Rows out;  // stream or activation; always stream with `residual`; never the same memory as `in`
  bool transient;  // only the next op reads `out`, so a back end may hand it over some other way
  // A reproducible back end may not choose its kernel by the count of rows. It expects thousands,
  // and with this some tens.
  bool few_rows;
} LinearOp;

enum { MOST_EXPERTS = 512, MOST_CHOSEN = 16 };

// stream = residual_norm(stream) + the sum, best expert first, of weight * f(norm(stream)), where
// f(x) = activation(x * up^T + up_bias) * down^T + down_bias, and `up` may be gated.
// A row takes the `chosen` experts with the highest scores, the lower index in a tie. Their weights
// are the softmax of all its scores, or with `renormalize` of theirs; NaN if any is not finite.
typedef struct {
  Rows stream;
  Norm norm, residual_norm;
  Rows scores;  // stream, a column for each expert: what a router's product wrote
  int chosen;
  bool renormalize;
  const Matrix *up, *down;
  const float *up_bias, *down_bias;  // each expert's in turn, as in LinearOp; or NULL
  Activation activation;
} ExpertsOp;

// out = norm(in), stream to stream, possibly in place.
typedef struct {
  Rows in, out;
  Norm norm;
  int width;
  bool adds;  // out += norm(in) instead, and never in place
} NormOp;

// rows = cap * tanh(rows / cap). What is not finite becomes NaN, so that the search still sees it.
typedef struct {
  Rows rows;  // stream
  int width;
  float cap;
} CapOp;

// Query head h reads key head h / (count / kv_count). With `distance` the key's position less the
// query's, score = capped(scale * q.k) + bias[h][bias_reach + clamp(distance, +-bias_reach)].
// Only self-attention has a bias, a rotation, a window or norms.
typedef struct {
  int count, kv_count, size;
  float scale;        // positive
  const float *bias;  // [count][2 * bias_reach + 1], or NULL
  int bias_reach;
  // [position][rotary_size]: rotary_size / 2 cosines, then the sines; or NULL. Elements i and
  // i + rotary_size / 2 of each query and key head turn together.
  const float *rotation;
  int rotary_size;
  int window;                 // a query sees only keys less than this far from it; 0: all
  float cap;                  // capped(x) = cap * tanh(x / cap); 0: none
  Norm query_norm, key_norm;  // over each head: both RMS without a bias, or neither
  bool norm_after_rotation;
} Heads;

enum { PAGE_CELLS = 16 };

// The cache, whose rows are called cells. Position p of a sequence is in cell p of its table, so
// sequences share what they have in common by sharing cells. Cells outside every window are not
// read.
typedef struct {
  Rows keys, values;       // activations, or FP8 without a scale; keys.data is NULL without a cache
  const int32_t *lengths;  // they count the new positions
  const int32_t *cells;    // the tables
  int cells_stride;
  const int32_t *tables;  // packed: which table each sequence has
  // Unless NULL, cell c lies in row page_map[c / PAGE_CELLS] * PAGE_CELLS + c % PAGE_CELLS.
  const int32_t *page_map;
} Past;

// Attention over cached cells and new rows. Queries and new keys are normed, rotated and rounded to
// their type, which may spoil `q` and `k`. With a cache, the new keys and values are stored in
// their cells, which no other sequence reads in this run, and are then read as they are held there.
//
// Packed (map.slots is NULL): sequence s has query rows [query_starts[s], query_starts[s + 1]) and
// key rows [key_starts[s], key_starts[s + 1]); in self-attention both tables are the same. One with
// queries has keys. The keys of one without may end before they start, so that the keys of its
// neighbours overlap. Output rows outside every sequence are left as they are. With a cache it is
// causal self-attention, and the rows are the last of the sequence's past.lengths[s] positions.
//
// Step: each row is the last position of its sequence, and `lengths` and `cells` are per-beam
// tables. In cross-attention (k.data is NULL) they are per slot. Idle rows (padding, or a length of
// 0) give zeros.
typedef struct {
  Heads heads;
  Rows q, k, v, out;  // activations; without `out`, packed rows are only stored in their cells
  const int32_t *query_starts, *key_starts;
  const int32_t *positions;  // of each row, for bias and rotation; only when there is no cache
  bool causal;
  RowMap map;
  Past past;
  // A slot's rows are successive positions of one sequence, with any idle ones last. `cells` is
  // then per slot.
  bool chained;
  bool transient, few_rows;  // in a step, as in LinearOp
  bool many_keys;            // likewise: it expects a sentence's, and with this over a thousand
} AttendOp;

// Whether anything is done to the new rows before they are attended to.
static inline bool attention_enters_rows(const AttendOp *op) {
  return op->k.data &&
         (op->past.keys.data || op->heads.rotation || op->heads.key_norm.kind != NORM_NONE);
}

// to[to_index[r]] = from[from_index[r]], both of one type. A NULL index means r, and a row whose
// index is negative is skipped.
typedef struct {
  Rows from, to;
  const int32_t *from_index, *to_index;
  int width;
  const int32_t *columns;  // column i of a row comes from columns[i]; NULL: from i
} MoveOp;

// out[r][i] = in[r][i] * scale[i / area] + shift[i / area]; zeros where tokens[r] is 0.
typedef struct {
  const uint8_t *in;  // [rows][channels * area]
  const int32_t *tokens;
  int channels, area;  // at most 3 channels
  float scale[3], shift[3];
  Rows out;  // activations
} PixelsOp;

// Where a row stands among the input rows of a convolution: at `own`, in a sequence [first, end).
typedef struct {
  int32_t own, first, end;
} Reach;

enum { WIDEST_FILTER = 8192 };

// A convolution of each column by itself, with what follows it:
// out[r] = activation(norm(bias + the sum over t of taps[t] * x(own + t - before))).
// x(i) is row i of `in`, or `padding` outside the sequence. If `gated`, both have two halves, and
// x is the first times the sigmoid of the second. With one tap, `out` may be `in`.
typedef struct {
  Rows in, out;  // stream or activations
  int width;     // at most WIDEST_FILTER
  bool gated;
  int tap_count, before;
  const float *taps;            // [tap_count][width]; NULL: ones
  const float *bias, *padding;  // NULL: zeros
  const Reach *reaches;         // NULL: each row is a sequence of its own
  Norm norm;
  Activation activation;
} FilterOp;

// Lays a row's neighbours side by side, for a product that convolves them: part t of out[r] is row
// own + t - before of `in`, or zeros outside the sequence.
typedef struct {
  Rows in, out;  // stream to activations
  int width;     // of a part
  int tap_count, before;
  const Reach *reaches;
} UnfoldOp;

typedef enum { POOL_NONE, POOL_MEAN, POOL_FIRST, POOL_MAX, POOL_LAST } Pooling;

// out[s] = the pooled rows [starts[s], starts[s + 1]) of `in`, stream to stream; zeros if none.
typedef struct {
  Rows in, out;
  const int32_t *starts;
  Pooling pooling;  // not POOL_NONE
  int width;
} PoolOp;

// out[r] = log_softmax(logits[r])[targets[r]]; NaN if any logit of the row is not finite.
typedef struct {
  Rows logits;  // stream
  int vocabulary;
  const int32_t *targets;
  float *out;
  struct TopToken *best;  // optional: each finite row's likeliest token, ties to the lower id
} ScoreOp;

// out[r] = the `count` likeliest tokens of logits[r], best first and ties to the lower id. If any
// logit of the row is not finite, all are token 0 with a log-probability of NaN.
typedef struct {
  Rows logits;            // stream
  int vocabulary, count;  // the second is at most the first
  struct TopToken *out;   // [rows][count]
} RankOp;

// Where packed cross-attention looks: out[r][j] gets, or with `adds` gains, the mean over the heads
// of row r's weight for key j of its sequence. Other values of `out` are left as they are.
typedef struct {
  Heads heads;  // without bias or rotation
  Rows q, k;    // activations
  const int32_t *query_starts, *key_starts;
  Rows out;  // stream
  bool adds;
} AlignOp;

// The two halves of a search step; kernels/search.h has the rules and the tables. OP_SELECT sweeps
// each live row's logits, which it may change, for candidates. OP_ADVANCE picks among them.
typedef struct {
  Rows logits;  // stream
  RowMap map;
  const struct Search *search;  // the one host pointer; it outlives the plan
} SearchOp;

typedef enum {
  OP_EMBED,
  OP_LINEAR,
  OP_EXPERTS,
  OP_NORM,
  OP_CAP,
  OP_ATTEND,
  OP_MOVE,
  OP_PIXELS,
  OP_FILTER,
  OP_UNFOLD,
  OP_POOL,
  OP_SCORE,
  OP_RANK,
  OP_ALIGN,
  OP_SELECT,
  OP_ADVANCE,
} OpKind;

typedef struct {
  OpKind kind;
  const char *label;  // a static string, for profiles
  union {
    EmbedOp embed;
    LinearOp linear;
    ExpertsOp experts;
    NormOp norm;
    CapOp cap;
    AttendOp attend;
    MoveOp move;
    PixelsOp pixels;
    FilterOp filter;
    UnfoldOp unfold;
    PoolOp pool;
    ScoreOp score;
    RankOp rank;
    AlignOp align;
    SearchOp search;
  };
} Op;

// The size of one run of a program.
typedef struct {
  int rows;
  int sequences;  // packed sequences, or in a decode step requests
  int longest;    // no sequence has more queries or keys than this
} Extent;
