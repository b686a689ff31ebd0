// The kernels that write a row of the stream, and with it what the next product reads: embedding,
// and residual + norm.
#include "kernels/cuda/stream.cuh"
#include "kernels/cuda/weights.cuh"
#include "kernels/search.h"

template <class T, int V>
static __global__ void __launch_bounds__(MOST_THREADS)
    embed_kernel(Stage stage, const __grid_constant__ EmbedOp op,
                 const __grid_constant__ DeviceMatrix table,
                 const __grid_constant__ ShadowRequest shadow) {
  stage.begin();
  stage.wait();
  int width = table.base.inputs, state = op.map.slots ? state_row(op.map, blockIdx.x) : blockIdx.x;
  int token = op.tokens[max(state, 0)],
      position = op.positions[max(state, 0)] - (op.map.slots != nullptr);
  bool idle = state < 0 || position < 0;
  if (idle) token = position = 0;
  int64_t place = token == op.pad_token ? token : position + op.position_offset,
          first = int64_t(token) * table.stride;
  for_columns<V>(width, [&](int i) {
    Pack<float, V> x, added = {};
    if (op.position_table) added = load_pack<V>(op.position_table + place * width + i);
    if (table.bricks.bytes)
      x = brick_weights<V>(table, token, i);
    else if (!table.scales)
      x = load_pack<V>(static_cast<const T *>(table.data) + first + i);
    else if (table.type == DTYPE_I8)
      x = load_pack<V>(static_cast<const int8_t *>(table.data) + first + i);
    else
      x = load_pack<V>(static_cast<const __nv_fp8_e4m3 *>(table.data) + first + i);
    if (op.bias) added += load_pack<V>(op.bias + i);
    float scale = table.scales ? table.scales[token] * op.scale : op.scale;
#pragma unroll
    for (int j = 0; j < V; j++) x[j] = idle ? 0 : x[j] * scale + added[j];
    store_pack(values + i, x);
    store_pack(row_of<float>(op.out, blockIdx.x) + i, x);
  });
  write_shadow<T, V>(shadow, width);
}

template <class T, int V>
static __global__ void __launch_bounds__(MOST_THREADS, 3)
    stream_update_kernel(Stage stage, const __grid_constant__ StreamUpdate u,
                         const __grid_constant__ ShadowRequest shadow) {
  stage.begin();
  stage.wait();
  const T *addends = row_of<T>(u.addend, blockIdx.x);
  Pack<T, V> raw = {};  // the first is fetched along with the stream, and is usually the only one
  if (u.addend.data && V * threadIdx.x < u.width)
    raw = *reinterpret_cast<const Pack<T, V> *>(addends + V * threadIdx.x);
  for_columns<V>(u.width, [&](int i) {
    store_pack(values + i, load_pack<V>(row_of<float>(u.in, blockIdx.x) + i));
  });
  if (u.stream.data) {
    float2 moments = row_moments<T, V>(u.norm, u.width);
    for_columns<V>(u.width, [&](int i) {
      Pack<float, V> y = u.addend.data && i != V * threadIdx.x ? load_pack<V>(addends + i)
                                                               : load_pack<V>(raw.values);
      if (u.bias) y += load_pack<V>(u.bias + i);
      if (u.adds) y += load_pack<V>(row_of<float>(u.stream, blockIdx.x) + i);
      y += normalize<V>(u.norm, moments, true, i);
      store_pack(values + i, y);
      store_pack(row_of<float>(u.stream, blockIdx.x) + i, y);
    });
  }
  write_shadow<T, V>(shadow, u.width);
}

void launch_embed(Launcher &launcher, const EmbedOp &op, const ShadowRequest &shadow, int rows) {
  int width = op.table->inputs;
  bool wide = in_packs(4, width,
                       {op.out, as_row(op.position_table), as_row(op.bias),
                        as_row(shadow.norm.scale), as_row(shadow.norm.bias)});
  launcher.launch(PICK(embed_kernel, launcher.card->base.type, wide), row_grid(rows, width, wide),
                  {"embed", 8.0 * rows * width}, op, device_matrix(op.table), shadow);
}

void launch_stream_update(Launcher &launcher, const StreamUpdate &u, const ShadowRequest &shadow,
                          int rows) {
  bool wide = in_packs(4, u.width,
                       {u.in, u.stream, as_row(u.bias), as_row(u.norm.scale), as_row(u.norm.bias),
                        as_row(shadow.norm.scale), as_row(shadow.norm.bias)});
  int bytes =
      4 + dtype_size(u.addend.type) + dtype_size(u.stream.type) + dtype_size(shadow.rows.type);
  launcher.launch(PICK(stream_update_kernel, launcher.card->base.type, wide),
                  row_grid(rows, u.width, wide), {"norm", double(bytes) * rows * u.width}, u,
                  shadow);
}
