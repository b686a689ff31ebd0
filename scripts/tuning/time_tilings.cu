// Times every way to cut a product into blocks, and cuBLASLt, over the shapes of real models: the
// measurements behind kernels/cuda/tiling.cu. Each is timed as a step runs it, in a graph of
// dependent launches whose weights come from memory, not from L2.
//
//   make build/time_tilings
//   build/time_tilings [fp16|int8|fp8] [LEAST_ROWS MOST_ROWS] > tilings.csv
#include <stdio.h>
#include <stdlib.h>

#include <algorithm>
#include <vector>

#include "kernels/cuda/blas.h"
#include "kernels/cuda/linear.h"

enum class Kind { NORMED, RESIDUAL, LOGITS };

struct Shape {
  int outputs, inputs;
  Kind kind;
};

constexpr size_t POOL_BYTES = size_t(1) << 30;
constexpr Kind NORMED = Kind::NORMED, RESIDUAL = Kind::RESIDUAL, LOGITS = Kind::LOGITS;
static const Shape SHAPES[] = {
    {3072, 1024, NORMED},   {1024, 1024, RESIDUAL}, {4096, 1024, NORMED},   {1024, 4096, RESIDUAL},
    {32768, 1024, LOGITS},  {2304, 768, NORMED},    {768, 768, RESIDUAL},   {3072, 768, NORMED},
    {768, 3072, RESIDUAL},  {3072, 2048, NORMED},   {2048, 2048, RESIDUAL}, {16384, 2048, NORMED},
    {2048, 8192, RESIDUAL}, {1536, 512, NORMED},    {512, 512, RESIDUAL},   {512, 2048, RESIDUAL},
    {32128, 512, LOGITS}};
static const char *const PATH_NAMES[] = {"slim", "lean", "tiled", "wide", "library"};
static const int ROWS[] = {4, 16, 32, 64, 128, 192, 256, 512, 1024, 2048, 4096, 16384};

static Error error;
static Card *card;
static char *weights, *inputs, *outputs, *shadows, *constants, *moments, *tiles;

static void require(bool ok) {
  if (ok) return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

static __global__ void noise_kernel(half *data) {
  size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  unsigned hash = index * 2654435761u;
  data[index] = ((hash ^ hash >> 15) * 0x846ca68bu * 0x1p-32f - 0.5f) / 8;
}

static char *noise(size_t bytes) {
  void *data = card_allocate(&card->base, bytes, &error);
  require(data);
  noise_kernel<<<bytes / 512, 256, 0, card->stream>>>(static_cast<half *>(data));
  return static_cast<char *>(data);
}

static LinearArgs arguments(Shape s, DType type, int rows, const Tiling &tiling) {
  LinearArgs a = {{inputs, s.inputs, DTYPE_F16},
                  {{s.outputs, s.inputs, false}, type, s.outputs, s.inputs, weights},
                  reinterpret_cast<Constants *>(constants),
                  rows};
  auto *sums = reinterpret_cast<float2 *>(moments);
  a.moments = {sums, (s.kind == RESIDUAL ? s.outputs : s.inputs) / (tiling.path == Path::SLIM ? 16
                                                                    : tiling.path == Path::TILED
                                                                        ? 64
                                                                        : WIDE_TILE)};
  a.epsilon = a.inverse_width = 1;
  a.residual = s.kind == RESIDUAL;
  a.out = {outputs, s.outputs, s.kind == NORMED ? DTYPE_F16 : DTYPE_F32};
  if (tiling.bytes) {
    a.x.type = type;
    a.scales = {reinterpret_cast<float *>(outputs + (256 << 20)), round_up(rows, 2 * WIDE_TILE)};
  }
  if (s.kind == LOGITS && tiling.path != Path::SLIM)
    a.logit_tiles = reinterpret_cast<float2 *>(tiles);
  if (!a.residual || tiling.path == Path::LIBRARY) return a;
  a.shadow = {shadows, s.outputs, DTYPE_F16};
  a.new_moments = {sums + (1 << 21), moment_parts(tiling, s.outputs)};
  return a;
}

static void launch(Launcher &launcher, LinearArgs a, const Tiling &tiling) {
  static size_t offset;
  size_t bytes = size_t(round_up(a.weight.rows, MATRIX_ROW_PADDING)) * a.weight.stride * 2;
  if (offset + bytes > POOL_BYTES) offset = 0;
  a.weight.data = weights + offset;
  offset += bytes;
  if (tiling.path != Path::LIBRARY) return launch_linear(launcher, a, tiling);
  launcher.multiply({a.x,
                     {a.weight.data, a.weight.stride, DTYPE_F16},
                     a.out,
                     a.rows,
                     a.weight.rows,
                     a.weight.stride,
                     1},
                    {});
}

static double microseconds(Shape s, DType type, int rows, const Tiling &tiling) {
  double size = double(s.outputs) * s.inputs;
  int count = size * rows > 4e9 ? 4 : size > 1e7 ? 8 : 20;
  LinearArgs a = arguments(s, type, rows, tiling);
  Launcher launcher(card, &error);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  for (int i = 0; i < count; i++) launch(launcher, a, tiling);
  if (tiling.path == Path::LIBRARY) require(issue_launches(card, launcher));
  require(CUDA_OK(cudaStreamBeginCapture(card->stream, cudaStreamCaptureModeRelaxed), &error));
  require(issue_launches(card, launcher) &&
          CUDA_OK(cudaStreamEndCapture(card->stream, &graph), &error) &&
          CUDA_OK(cudaGraphInstantiate(&replay, graph, 0), &error) &&
          CUDA_OK(cudaGraphUpload(replay, card->stream), &error));
  Timing timing = card->timings[0];
  float milliseconds;
  // The copy empties L2, and keeps the card busy while the host launches the graph.
  require(CUDA_OK(cudaMemcpyAsync(tiles + (64 << 20), inputs, 48 << 20, cudaMemcpyDeviceToDevice,
                                  card->stream),
                  &error) &&
          CUDA_OK(cudaEventRecord(timing.start, card->stream), &error) &&
          CUDA_OK(cudaGraphLaunch(replay, card->stream), &error) &&
          CUDA_OK(cudaEventRecord(timing.stop, card->stream), &error) &&
          CUDA_OK(cudaStreamSynchronize(card->stream), &error) &&
          CUDA_OK(cudaEventElapsedTime(&milliseconds, timing.start, timing.stop), &error) &&
          CUDA_OK(cudaGraphExecDestroy(replay), &error) &&
          CUDA_OK(cudaGraphDestroy(graph), &error));
  return milliseconds * 1000 / count;
}

static std::vector<Tiling> candidates(Shape s, DType type, int rows) {
  DeviceMatrix w = {{s.outputs, s.inputs, false}, type};
  std::vector<Tiling> list;
  for (int panels = 1; panels <= 2 && rows >= WIDE_TILE; panels++)
    list.push_back({Path::WIDE, panels * WIDE_TILE, WIDE_TILE, 1, 0, type != DTYPE_F16});
  if (type == DTYPE_F16) list.push_back({Path::LIBRARY});
  if (rows > 1024) return list;
  for (int features : {8, 16, 24, 32})
    for (int height : {8, 16}) {
      Tiling t = {Path::SLIM, features, height};
      if (rows <= SLIM_MAX_ROWS && height < 2 * std::max(rows, 8) && 4 * height >= rows &&
          (features != 24 || s.kind != RESIDUAL) &&
          slim_shared_bytes(w, t) < card->shared_limit - 4096)
        list.push_back(t);
    }
  for (int features : {64, 128})
    for (int height = 1024 / features; height <= (type == DTYPE_F16 ? 16384 : 8192) / features;
         height *= 2)
      for (int split : {1, 2, 3, 4, 6, 8}) {
        int blocks = ceil_div(s.outputs, features) * ceil_div(rows, height) * split, last = 0;
        if (height >= 2 * std::max(rows, 1024 / features) || 4 * height < std::min(rows, 256) ||
            blocks < 32 || (split > 1 && blocks > 2 * card->processors) ||
            (blocks > 8 * card->processors && 2 * height < std::min(rows, 256)))
          continue;
        for (int kilobytes : {50, 70, 107, 150, 216}) {
          Tiling t = {Path::TILED, features, height, split};
          t.stages = tiled_stages(w, t, kilobytes << 10);
          if (t.stages >= 2 && t.stages != last &&
              tiled_shared_bytes(w, t) < card->shared_limit - 6144)
            list.push_back(t);
          last = t.stages;
        }
      }
  return list;
}

int main(int count, char **words) {
  DType type = count > 1 ? dtype_from_name(words[1]) : DTYPE_F16;
  int least = count > 3 ? atoi(words[2]) : 0, most = count > 3 ? atoi(words[3]) : 1 << 20;
  BackendOptions options = {0, DTYPE_F16};
  card = card_of(cuda_backend_create(&options, &error));
  require(card && blas_reserve(card, &error));
  weights = noise(POOL_BYTES), inputs = noise(256 << 20), outputs = noise(512 << 20),
  shadows = noise(64 << 20);
  constants = noise(4 << 20), moments = noise(64 << 20), tiles = noise(128 << 20);
  puts("outputs,inputs,rows,path,features,height,split,stages,us");
  for (int rows : ROWS)
    for (Shape s : SHAPES) {
      if (int64_t(rows) * s.outputs > 1 << 26 || rows < least || rows > most) continue;
      for (const Tiling &t : candidates(s, type, rows))
        printf("%d,%d,%d,%s,%d,%d,%d,%d,%.2f\n", s.outputs, s.inputs, rows, PATH_NAMES[int(t.path)],
               t.features, t.rows, t.split, t.stages, microseconds(s, type, rows, t));
    }
}
