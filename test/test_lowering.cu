// Which kernels a decode step gets, and whether its plan has the scratch memory for them at every
// size. Lowering only lists launches, so this needs no card: no address here is ever read.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <deque>
#include <vector>

#include "kernels/cuda/plan.h"
#include "kernels/cuda/vocabulary.h"

extern "C" {
#include <cmocka.h>
}

enum { LAYERS = 2, BEAMS = 4, VOCABULARY = 58101, MOST_ROWS = 8192 };

static int accept_any_map() { return 0; }

static Card make_card(bool hopper) {
  Card card = {};
  card.base.type = DTYPE_F16;
  card.processors = hopper ? 132 : 108;
  card.shared_limit = (hopper ? 227 : 163) << 10;
  card.overlaps = card.hopper = hopper;
  card.mma_int8 = !hopper;
  card.encode_tensor_map = reinterpret_cast<void *>(accept_any_map);
  return card;
}

// The step of a pre-norm translation model.
struct Decoder {
  const Card &card;
  int width;
  DType weights;
  uintptr_t next_address = 1 << 20;
  std::deque<DeviceMatrix> matrices;
  std::vector<Op> ops;
  Search search = {VOCABULARY, BEAMS, true};
  RowMap map = {address<int32_t>(), BEAMS};
  Rows stream = rows(width, DTYPE_F32);
  Plan *plan;

  template <class T>
  T *address() {
    return reinterpret_cast<T *>(next_address += uintptr_t(1) << 36);
  }

  Rows rows(int columns, DType type = DTYPE_F16) {
    return {address<char>(), round_up(columns, 64), type};
  }

  Op &add(OpKind kind) {
    ops.push_back(Op{kind});
    return ops.back();
  }

  const Matrix *matrix(int outputs, int inputs) {
    float *scales = dtype_is_8bit(weights) ? address<float>() : nullptr;
    matrices.push_back({{outputs, inputs}, weights, outputs, inputs, address<char>(), scales});
    return &matrices.back().base;
  }

  Rows read(int outputs, Activation activation = ACTIVATION_NONE, DType type = DTYPE_F16) {
    Norm norm = {NORM_LAYER, 1e-5f, address<float>()};
    LinearOp op = {stream, norm, matrix(outputs, width), 1, nullptr, activation};
    op.out = rows(outputs, type), op.transient = true;
    add(OP_LINEAR).linear = op;
    return op.out;
  }

  void write(Rows in) {
    LinearOp op = {in, {}, matrix(width, in.stride), 1};
    op.residual = true, op.out = stream;
    add(OP_LINEAR).linear = op;
  }

  void attend(bool self) {
    Rows q = read(self ? 3 * width : width);
    auto part = [&](int index) {
      return self ? Rows{static_cast<char *>(q.data) + 2 * index * width, q.stride, q.type}
                  : Rows{};
    };
    AttendOp op = {{width / 64, width / 64, 64, 1}, q, part(1), part(2), rows(width)};
    op.map = map;
    op.past = {rows(width), rows(width), address<int32_t>(), address<int32_t>(), 1024};
    op.transient = true;
    add(OP_ATTEND).attend = op;
    write(op.out);
  }

  Decoder(const Card &card, int width, DType weights) : card(card), width(width), weights(weights) {
    for (int i = 0; i < LAYERS; i++) {
      attend(true);
      attend(false);
      write(read(4 * width, ACTIVATION_RELU));
    }
    SearchOp op = {read(VOCABULARY, ACTIVATION_NONE, DTYPE_F32), map, &search};
    add(OP_SELECT).search = op;
    add(OP_ADVANCE).search = op;
    Error error = {};
    plan = describe_plan(card, ops.data(), ops.size(), {MOST_ROWS, 0, 1024}, &error);
    assert_non_null(plan);
    carve_plan(card, plan, address<char>());
  }

  ~Decoder() { free(plan); }

  // How many launches are of this kernel; -1 if lowering fails.
  int count(int rows, const char *kernel, int longest = 32) const {
    Error error = {};
    Launcher list(&card, &error);
    lower_plan(list, *plan, {rows, 0, longest});
    int found = 0;
    for (const Launch *launch = list.launches; launch < list.launches + list.count; launch++) {
      assert_true(launch->grid.shared_bytes <= card.shared_limit);
      found += strcmp(launch->work.kernel, kernel) == 0;
    }
    return list.ok ? found : -1;
  }
};

static void few_rows_take_three_kernels_a_layer(void **) {
  Card card = make_card(true);
  for (DType weights : {DTYPE_F16, DTYPE_I8, DTYPE_FP8})
    for (int width : {512, 768, 1024}) {
      Decoder decoder(card, width, weights);
      assert_int_equal(decoder.count(4, "fused"), 3 * LAYERS);
      assert_int_equal(decoder.count(4, "search"), 1);
      assert_int_equal(decoder.count(16, "fused"), 3 * LAYERS);
      assert_int_equal(decoder.count(128, "fused"), 0);
      assert_int_equal(decoder.count(4, "fused", 1024), 0);
    }
}

static void others_are_not_fused(void **) {
  Card hopper = make_card(true), ampere = make_card(false);
  assert_int_equal(Decoder(hopper, 128, DTYPE_F16).count(4, "fused"), 0);
  assert_int_equal(Decoder(hopper, 2048, DTYPE_F16).count(4, "fused"), 0);
  assert_int_equal(Decoder(ampere, 1024, DTYPE_F16).count(4, "fused"), 0);
}

static void only_a_plain_search_of_many_rows_leaves_logits_out(void **) {
  Card card = make_card(true);
  Decoder decoder(card, 512, DTYPE_F16);
  assert_int_equal(decoder.count(128, "sparse"), 0);
  assert_int_equal(decoder.count(4096, "sparse"), 1);
  decoder.search.samples = true;
  assert_int_equal(decoder.count(4096, "sparse"), 0);
}

static void reproducible_products_take_one_kernel(void **) {
  Card card = make_card(true);
  card.base.reproducible = true;
  Decoder decoder(card, 1024, DTYPE_F16);
  for (int rows : {4, 64, 4096}) assert_int_equal(decoder.count(rows, "wide"), 6 * LAYERS + 1);
  for (Step *step = decoder.plan->steps; step < decoder.plan->steps + decoder.plan->count; step++) {
    if (step->op.kind != OP_LINEAR) continue;
    step->op.linear.few_rows = true;
    Tiling one = choose_tiling(card, step->op.linear, 1);
    for (int rows : {20, 64, 4096}) {
      Tiling more = choose_tiling(card, step->op.linear, rows);
      assert_true(more.path == Path::TILED && more.split == one.split);
      assert_true(tiled_shared_bytes(device_matrix(step->op.linear.weight), more) <=
                  card.shared_limit);
    }
  }
}

static void large_matrices_have_rules_of_their_own(void **) {
  const int products = 6 * LAYERS + 1;
  Card hopper = make_card(true), ampere = make_card(false);
  assert_int_equal(Decoder(hopper, 4096, DTYPE_FP8).count(4, "lean"), products);
  assert_int_equal(Decoder(hopper, 4096, DTYPE_F16).count(32, "lean"), products);
  assert_int_equal(Decoder(hopper, 2048, DTYPE_F16).count(4, "lean"), 0);
  assert_int_equal(Decoder(hopper, 4096, DTYPE_F16).count(256, "wide"), products);
  for (int rows : {4, 32, 128})
    assert_int_equal(Decoder(ampere, 4096, DTYPE_I8).count(rows, "lean"), products);
}

static void scratch_serves_every_size(void **) {
  for (int kind = 0; kind < 4; kind++) {
    Card card = make_card(kind % 2);
    card.base.reproducible = kind / 2;
    for (DType weights : {DTYPE_F16, DTYPE_I8, DTYPE_FP8})
      for (int width : {256, 768, 1024, 2048, 4096}) {
        Decoder decoder(card, width, weights);
        for (int rows = BEAMS; rows <= MOST_ROWS; rows += round_up(rows / 16 + 1, BEAMS))
          for (int longest : {32, 1024}) assert_int_equal(decoder.count(rows, "", longest), 0);
      }
  }
}

static void too_little_scratch_is_an_error(void **) {
  Card card = make_card(true);
  Decoder decoder(card, 1024, DTYPE_F16);
  decoder.plan->shadow.bytes--;
  assert_int_equal(decoder.count(MOST_ROWS, ""), -1);
}

int main() {
  const CMUnitTest tests[] = {
      cmocka_unit_test(few_rows_take_three_kernels_a_layer),
      cmocka_unit_test(others_are_not_fused),
      cmocka_unit_test(only_a_plain_search_of_many_rows_leaves_logits_out),
      cmocka_unit_test(reproducible_products_take_one_kernel),
      cmocka_unit_test(large_matrices_have_rules_of_their_own),
      cmocka_unit_test(scratch_serves_every_size),
      cmocka_unit_test(too_little_scratch_is_an_error),
  };
  return cmocka_run_group_tests(tests, nullptr, nullptr);
}
