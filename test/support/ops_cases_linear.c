// OP_LINEAR. Back ends choose kernels by size, so every row count meets several sizes of matrix,
// and the forms of the op are dealt out over them.
#include "test/support/ops_cases.h"

enum {
  BIAS = 1,
  GATED = 2,
  SCALED = 4,
  STREAM_IN = 8,  // implied by a norm
  STREAM_OUT = 16,
  RESIDUAL = 32 | STREAM_OUT,
  OUTLIERS = 64,     // a few inputs dwarf the rest
  SPOILT_ROW = 128,  // a NaN in one row must reach all its outputs and no others
};

typedef struct {
  const char *name;
  NormKind norm;
  Activation activation;
  int features;
  NormKind residual_norm;
} Form;

static const Form FORMS[] = {
    {"plain", NORM_NONE, ACTIVATION_NONE, 0, NORM_NONE},
    {"layer+bias", NORM_LAYER, ACTIVATION_NONE, BIAS, NORM_NONE},
    {"bias+residual", NORM_NONE, ACTIVATION_NONE, BIAS | RESIDUAL, NORM_NONE},
    {"rms+relu", NORM_RMS, ACTIVATION_RELU, 0, NORM_NONE},
    {"bias+residual-layer", NORM_NONE, ACTIVATION_NONE, BIAS | RESIDUAL, NORM_LAYER},
    {"rms+silu-gate", NORM_RMS, ACTIVATION_SILU, GATED, NORM_NONE},
    {"layer+bias+gelu", NORM_LAYER, ACTIVATION_GELU, BIAS, NORM_NONE},
    {"rms+scale+fp32", NORM_RMS, ACTIVATION_NONE, SCALED | STREAM_OUT, NORM_NONE},
    {"stream+bias+relu", NORM_NONE, ACTIVATION_RELU, STREAM_IN | BIAS, NORM_NONE},
    {"residual", NORM_NONE, ACTIVATION_NONE, RESIDUAL, NORM_NONE},
    {"layer+bias+gelu-tanh", NORM_LAYER, ACTIVATION_GELU_TANH, BIAS, NORM_NONE},
    {"layer+scale+bias+gelu-tanh-gate", NORM_LAYER, ACTIVATION_GELU_TANH, BIAS | GATED | SCALED,
     NORM_NONE},
    {"stream+bias+tanh+fp32", NORM_NONE, ACTIVATION_TANH, STREAM_IN | BIAS | STREAM_OUT, NORM_NONE},
    {"layer+bias+fp32", NORM_LAYER, ACTIVATION_NONE, BIAS | STREAM_OUT, NORM_NONE},
    {"layer+bias+silu", NORM_LAYER, ACTIVATION_SILU, BIAS, NORM_NONE},
    {"scale+bias+relu+residual-rms", NORM_NONE, ACTIVATION_RELU, BIAS | SCALED | RESIDUAL,
     NORM_RMS},
    {"layer+bias+relu", NORM_LAYER, ACTIVATION_RELU, BIAS, NORM_NONE},
};
static const Form WITH_OUTLIERS = {"outliers", NORM_NONE, ACTIVATION_NONE, OUTLIERS | BIAS, 0};
static const Form WITH_NAN = {"nan", NORM_RMS, ACTIVATION_NONE, SPOILT_ROW | STREAM_OUT, 0};
static const Form WITH_BARE_NAN = {"bare-nan", NORM_NONE, ACTIVATION_NONE, SPOILT_ROW | STREAM_IN,
                                   0};

typedef struct {
  int inputs, outputs;
} Size;

typedef struct {
  int rows;
  Size size;
  const Form *form;
  bool few_rows;
} LinearShape;

// Rows of -c, 0 and c survive rounding to 8 bits, so such a case is held to the tight limits.
// No pair of them is equal, since on x86 a pair's sum can set the step. FP8 rows are
// scaled in groups of columns, so theirs differ in size.
static void make_ternary(Rig *rig, Rows in, int rows, int inputs) {
  for (int r = 0; r < rows; r++) {
    float size = (float)(4 + r % 7) / 8, previous = 0;
    for (int i = 0; i < inputs; i++) {
      float value = size * (float)(rig_below(rig, 3) - 1);
      previous = value = i % 2 && value == previous ? -value : value;
      if (rig->weights == DTYPE_FP8) value /= (float)(1 << (r + i / 128) % 3);
      dtype_from_floats(in.type, &value, rows_from(in, r, i).data, 1);
    }
  }
  rig->exact_inputs = true;
}

static Rows make_inputs(Rig *rig, const LinearShape *shape) {
  const Form *form = shape->form;
  int rows = shape->rows, inputs = shape->size.inputs;
  DType type = form->norm || form->features & STREAM_IN ? DTYPE_F32 : rig->type;
  Rows in = rig_rows(rig, "in", type, rows, inputs + (rig_below(rig, 4) ? 0 : 64));
  if (dtype_is_quantized(rig->weights) && !form->norm &&
      !(form->features & (OUTLIERS | SPOILT_ROW))) {
    make_ternary(rig, in, rows, inputs);
    return in;
  }
  // Each row has its own mean and spread, so that taking another row's norm shows.
  for (int r = 0; r < rows; r++) {
    float spread = form->norm ? 0.3F * (float)(1 + r % 11 * 4) : 0.6F + 0.1F * (float)(r % 7);
    rig_fill(rig, rows_from(in, r, 0), 1, inputs, spread * 0.2F * (float)(r % 5 - 1), spread);
    for (int i = 0; form->features & OUTLIERS && i < (r % 3 == 2 ? 50 : r % 3 * 3); i++)
      rig_fill(rig, rows_from(in, r, rig_below(rig, inputs)), 1, 1, i ? 0 : 90, 30);
  }
  if (form->features & SPOILT_ROW) *(float *)rows_from(in, 1, inputs - 1).data = NAN;
  return in;
}

static void build_linear(Rig *rig, const void *data) {
  const LinearShape *shape = data;
  const Form *form = shape->form;
  int outputs = shape->size.outputs, features = form->features;
  LinearOp op = {.in = make_inputs(rig, shape), .activation = form->activation};
  op.norm = rig_norm(rig, form->norm, shape->size.inputs);
  op.weight = rig_matrix(rig, outputs, shape->size.inputs, features & GATED);
  op.scale = features & SCALED ? 0.7F : 1;
  if (features & BIAS)
    op.bias = rig_vector(rig, "bias", features & GATED ? 2 * outputs : outputs, 0, 0.5F);
  op.residual = (features & RESIDUAL) == RESIDUAL;
  op.residual_norm = rig_norm(rig, form->residual_norm, outputs);
  op.few_rows = shape->few_rows;
  int stride = outputs > 1000 ? padded_to_64(outputs) : outputs + (rig_below(rig, 4) ? 0 : 64);
  op.out = rig_rows(rig, "out", features & STREAM_OUT ? DTYPE_F32 : rig->type, shape->rows, stride);
  for (int r = 0; op.residual && r < shape->rows; r++)
    rig_fill(rig, rows_from(op.out, r, 0), 1, outputs, 0.3F, 0.5F + 0.2F * (float)(r % 5));
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig->rows_stand_alone = form->residual_norm == NORM_NONE;
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = op});
}

static void add_linear(Cases *table, int flags, int rows, Size size, const Form *form) {
  static LinearShape shapes[MAX_CASES];
  shapes[table->count] = (LinearShape){rows, size, form, flags & CASE_HINTED};
  if ((double)(rows + 16) * size.inputs * size.outputs > 4e7) flags |= CASE_BIG;
  add_case(table, flags | CASE_WEIGHTS, build_linear, &shapes[table->count],
           "linear rows=%d in=%d out=%d %s", rows, size.inputs, size.outputs, form->name);
}

// Each group of 128 values gets a size of its own.
static void spread_groups(const float *vector, int count) {
  for (int i = 0; i < count; i++) ((float *)vector)[i] *= (float)(1 << i / 128 % 3 * 2) / 4;
}

// A feed-forward layer and the product after it, in which a back end may pass rows on in 8 bits.
static void build_feed_forward(Rig *rig, const void *data) {
  const LinearShape *shape = data;
  int width = shape->size.inputs, size = shape->size.outputs;
  Rows stream = make_inputs(rig, shape),
       hidden = rig_rows(rig, "hidden", rig->type, shape->rows, size);
  bool gated = shape->form->features & GATED;
  LinearOp up = {stream,
                 rig_norm(rig, NORM_LAYER, width),
                 rig_matrix(rig, size, width, gated),
                 1,
                 rig_vector(rig, "bias", size << gated, 1, 1),
                 shape->form->activation,
                 .out = hidden,
                 .transient = true};
  LinearOp down = {hidden,
                   .weight = rig_matrix(rig, width, size, false),
                   .scale = 1,
                   .residual = true,
                   .residual_norm = up.norm,
                   .out = stream};
  LinearOp next = {stream, rig_norm(rig, NORM_LAYER, width), rig_matrix(rig, size, width, false), 1,
                   .out = rig_rows(rig, "out", rig->type, shape->rows, size)};
  spread_groups(up.bias, size);
  spread_groups(next.norm.scale, width);
  rig->extent = (Extent){shape->rows, 1, shape->rows};
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = up});
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = down});
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = next});
}

// Enough tiles of 128 x 128 to fill a card once and several times, with ragged edges.
static void add_many_row_cases(Cases *table) {
  for (int i = 0; i < COUNT_OF(FORMS); i++) {
    bool fusable = (FORMS[i].features & RESIDUAL) != RESIDUAL || !FORMS[i].activation;
    add_linear(table, (fusable ? CASE_WIDE : 0) | (i < 8 ? CASE_EACH : 0), 520,
               (Size){i % 2 ? 200 : 384, 1816}, &FORMS[i]);
  }
  // On an H100 the first size gets tiles of 256 features, of which the last is half empty.
  for (int i = 4; i <= 7; i++) {
    add_linear(table, CASE_WIDE | CASE_EACH, 2400, (Size){136, 2568}, &FORMS[i]);
    add_linear(table, CASE_WIDE, 2400, (Size){264, 1672}, &FORMS[i]);
  }
  add_linear(table, CASE_WIDE | CASE_EACH, 520, (Size){4096, 1816}, &FORMS[9]);
  add_linear(table, CASE_WIDE | CASE_EACH, 1100, (Size){136, 1001}, &WITH_NAN);
  add_linear(table, CASE_WIDE | CASE_EACH, 1100, (Size){136, 1000}, &WITH_BARE_NAN);
  add_linear(table, CASE_WIDE | CASE_EACH | CASE_SMALL, 520, (Size){72, 1816}, &FORMS[4]);
  add_linear(table, CASE_WIDE | CASE_EACH | CASE_SMALL, 520, (Size){72, 1816}, &FORMS[1]);
  add_linear(table, CASE_WIDE | CASE_EACH, 1030, (Size){40, 1032}, &FORMS[2]);
  static const LinearShape LAYERS[] = {
      {2200, {392, 520}, &FORMS[6]}, {4500, {400, 512}, &FORMS[16]}, {2210, {520, 512}, &FORMS[5]}};
  for (const LinearShape *s = LAYERS; s < LAYERS + COUNT_OF(LAYERS); s++)
    add_case(table, CASE_WEIGHTS | CASE_BIG | CASE_EACH | CASE_WIDE, build_feed_forward, s,
             "linear rows=%d feed-forward", s->rows);
}

// Matrices of 16 million weights have rules of their own. Few rows take the lean product, and on an
// H100 more rows split the inputs of every tile, or of the last round's.
static void add_large_cases(Cases *table) {
  add_linear(table, CASE_EACH, 1, (Size){4096, 4096}, &FORMS[4]);
  add_linear(table, CASE_EACH, 5, (Size){4160, 2056}, &FORMS[5]);
  add_linear(table, CASE_EACH, 13, (Size){4096, 4107}, &FORMS[7]);
  add_linear(table, CASE_EACH, 193, (Size){8256, 2056}, &FORMS[4]);
  add_linear(table, CASE_EACH, 258, (Size){2048, 4352}, &FORMS[5]);
}

// A third of the rows, and a third of those, take tiles of every height.
static void add_hinted_cases(Cases *table) {
  enum { FLAGS = CASE_HINTED | CASE_EACH };
  add_linear(table, FLAGS, 90, (Size){1280, 3840}, &FORMS[1]);
  add_linear(table, FLAGS, 135, (Size){5120, 1280}, &FORMS[2]);
  add_linear(table, FLAGS, 70, (Size){384, 9001}, &FORMS[13]);
  add_linear(table, FLAGS, 72, (Size){512, 2048}, &FORMS[6]);
  add_linear(table, FLAGS | CASE_SMALL, 45, (Size){768, 192}, &FORMS[6]);
}

void add_linear_cases(Cases *table) {
  static const int ROWS[] = {1, 2, 4, 5, 8, 13, 16, 24, 32, 48, 64, 100, 128, 256, 300, 1000};
  static const Size SMALL[] = {{64, 64},   {128, 384}, {192, 64},  {256, 1024}, {576, 192},
                               {512, 512}, {64, 5003}, {768, 128}, {320, 320}};
  static const Size LARGE[] = {{1024, 1024}, {4096, 256}, {512, 2048}, {1536, 576},
                               {256, 4096},  {8192, 128}, {768, 2304}, {2048, 512},
                               {512, 5003},  {3072, 768}, {1024, 3072}};
  static const Size ODD[] = {{37, 53}, {7, 19},    {100, 1001}, {129, 64},
                             {64, 9},  {1030, 72}, {24, 40}};
  const Form *form = FORMS;
  for (int i = 0; i < 6 * COUNT_OF(ROWS); i++, form = FORMS + i % COUNT_OF(FORMS)) {
    int rows = ROWS[i / 6], turn = i / 6 * 2 + i % 2;
    Size size = i % 6 < 2   ? SMALL[turn % COUNT_OF(SMALL)]
                : i % 6 < 4 ? LARGE[turn % COUNT_OF(LARGE)]
                            : ODD[turn % COUNT_OF(ODD)];
    bool small = i % 6 == 0 || (i % 6 == 4 && turn % 8 == 0);
    add_linear(table, small && rows <= 300 ? CASE_SMALL : 0, rows, size, form);
  }
  // Every form at each of a decode step's few rows, a batch's many, and in between.
  for (int i = 0; i < COUNT_OF(FORMS); i++) {
    add_linear(table, i % 2 ? 0 : CASE_SMALL, 4, (Size){512, 192}, &FORMS[i]);
    add_linear(table, i % 4 == 1 ? CASE_SMALL : 0, 40, (Size){256, 256}, &FORMS[i]);
    add_linear(table, i % 4 == 1 ? CASE_SMALL : 0, 400, (Size){128, 192}, &FORMS[i]);
  }
  add_linear(table, 0, 4, (Size){4096, 1024}, &FORMS[4]);
  add_linear(table, 0, 32, (Size){1024, 4096}, &FORMS[16]);
  add_linear(table, 0, 128, (Size){4096, 1024}, &FORMS[4]);
  add_linear(table, 0, 1, (Size){8192, 2048}, &FORMS[9]);
  add_linear(table, 0, 1, (Size){2048, 4096}, &FORMS[5]);
  add_linear(table, 0, 4, (Size){256, 32128}, &FORMS[7]);
  // Tiles 48, 96 and 128 rows high.
  add_linear(table, 0, 130, (Size){128, 4096}, &FORMS[4]);
  add_linear(table, 0, 130, (Size){128, 4096}, &FORMS[16]);
  add_linear(table, 0, 170, (Size){128, 8192}, &FORMS[7]);
  add_linear(table, 0, 1000, (Size){256, 2048}, &FORMS[4]);
  add_linear(table, 0, 4100, (Size){256, 512}, &FORMS[6]);
  add_linear(table, 0, 2048, (Size){512, 256}, &FORMS[4]);
  add_linear(table, CASE_SMALL, 3, (Size){2048, 64}, &FORMS[2]);
  for (int i = 0; ROWS[i] <= 256; i++)
    add_linear(table, 0, ROWS[i], (Size){i % 2 ? 2048 : 512, 512}, &FORMS[i % 3 ? 4 : 9]);
  for (int rows = 3; rows < 1000; rows *= 9) {
    add_linear(table, 0, rows, (Size){1536, 64}, &WITH_OUTLIERS);
    add_linear(table, 0, rows, (Size){128, 128}, &WITH_NAN);
  }
  add_many_row_cases(table);
  add_large_cases(table);
  add_hinted_cases(table);
}
