// Norms and rotates the new rows' queries and keys in place, and stores keys and values in their
// cells. A block takes a row.
#include "kernels/cuda/attend_heads.cuh"

enum { THREADS = 128 };

// A row's heads in one run of numbers: queries, keys, values.
struct HeadRange {
  int first, end, position, cell;

  __device__ __forceinline__ HeadRange(const AttendOp &op, int sequences) {
    const Heads &heads = op.heads;
    Sequence s = sequence_of_row(op, blockIdx.x, sequences);
    first = heads.rotation || heads.key_norm.kind != NORM_NONE ? 0 : heads.count;
    end = s.keys ? heads.count + (s.cells ? 2 : 1) * heads.kv_count : 0;
    position = s.cells ? s.index : op.positions[blockIdx.x];
    cell = s.cells && s.keys ? s.key_row(op, s.index) : -1;
  }

  DEVICE Part part_of(const Heads &heads, int *number) {
    if (*number < heads.count) return Part::QUERY;
    if ((*number -= heads.count) < heads.kv_count) return Part::KEY;
    *number -= heads.kv_count;
    return Part::VALUE;
  }
};

static __global__ void __launch_bounds__(THREADS)
    enter_kernel(Stage stage, const __grid_constant__ AttendOp op, int sequences, int lanes) {
  stage.begin();
  HeadRange range(op, sequences);
  int column = threadIdx.x % lanes * 8;
  stage.wait();
  for (int first = range.first; first < range.end; first += THREADS / lanes) {
    int number = first + threadIdx.x / lanes;
    bool wanted = number < range.end && column < op.heads.size;
    Part part = HeadRange::part_of(op.heads, &number);
    uint16_t *head = head_of(op, part, blockIdx.x, number);
    uint4 bits = prepare_columns(op, part, wanted, head, column, lanes, range.position);
    __syncwarp();  // a partner's columns have been read
    if (wanted && part != Part::QUERY && range.cell >= 0)
      store_in_cell(op, part, range.cell, number * op.heads.size + column, bits);
    else
      store_if(wanted, head + column, bits);
  }
}

DEVICE void norm_head(const Norm &norm, float *x, int size) {
  if (norm.kind == NORM_NONE) return;
  float squares = 0;
  for (int i = threadIdx.x % 32; i < size; i += 32) squares += x[i] * x[i];
  float factor = 1 / sqrtf(lanes_sum(squares) / size + norm.epsilon);
  for (int i = threadIdx.x % 32; i < size; i += 32) x[i] *= factor * norm.scale[i];
  __syncwarp();
}

DEVICE void rotate_head(const Heads &heads, float *x, int64_t position) {
  for (int i = threadIdx.x % 32, pairs = heads.rotary_size / 2; heads.rotation && i < pairs;
       i += 32) {
    const float *angle = heads.rotation + position * heads.rotary_size + i;
    float low = x[i], high = x[i + pairs];
    x[i] = low * angle[0] - high * angle[pairs],
    x[i + pairs] = high * angle[0] + low * angle[pairs];
  }
  __syncwarp();
}

// For any type and size. A warp holds a head in shared memory.
static __global__ void enter_general_kernel(Stage stage, const __grid_constant__ AttendOp op,
                                            int sequences) {
  extern __shared__ float vectors[];
  stage.begin();
  const Heads &heads = op.heads;
  HeadRange range(op, sequences);
  int warp = threadIdx.x / 32, size = heads.size;
  float *x = vectors + warp * size;
  stage.wait();
  for (int item = range.first + warp; item < range.end; item += THREADS / 32) {
    int number = item;
    Part part = HeadRange::part_of(heads, &number);
    Rows rows = part == Part::QUERY ? op.q : part == Part::KEY ? op.k : op.v;
    Rows cache = part == Part::KEY ? op.past.keys : op.past.values;
    int64_t at = blockIdx.x * rows.stride + number * size;
    for (int i = threadIdx.x % 32; i < size; i += 32) x[i] = load_any(rows.data, rows.type, at + i);
    __syncwarp();
    if (part != Part::VALUE) {
      if (heads.norm_after_rotation) rotate_head(heads, x, range.position);
      norm_head(part == Part::QUERY ? heads.query_norm : heads.key_norm, x, size);
      if (!heads.norm_after_rotation) rotate_head(heads, x, range.position);
    }
    for (int i = threadIdx.x % 32; i < size; i += 32) {
      if (part != Part::VALUE) store_any(rows.data, rows.type, at + i, x[i]);
      if (part == Part::QUERY || range.cell < 0) continue;
      store_any(cache.data, cache.type, range.cell * cache.stride + number * size + i,
                load_any(rows.data, rows.type, at + i));
    }
  }
}

void launch_enter(Launcher &launcher, const AttendOp &op, Extent extent) {
  const Heads &heads = op.heads;
  double elements = double(extent.rows) * (heads.count + 2 * heads.kv_count) * heads.size;
  Work work = {"enter", 2 * elements * dtype_size(op.q.type)};
  unsigned rows = extent.rows;
  if (!heads_are_packs(op))
    return launcher.launch(enter_general_kernel,
                           {rows, THREADS, THREADS / 32 * heads.size * int(sizeof(float))}, work,
                           op, extent.sequences);
  int lanes = 1;
  while (8 * lanes < heads.size) lanes *= 2;
  launcher.launch(enter_kernel, {rows, THREADS}, work, op, extent.sequences, lanes);
}
