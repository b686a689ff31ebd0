// The search's bookkeeping, a block for each request. search_advance.h has the rules.
#include "kernels/cuda/vocabulary.h"
#include "kernels/search_advance.h"

enum { THREADS = 128 };

template <bool PLAIN>
static __global__ void __launch_bounds__(THREADS)
    advance_kernel(Stage stage, const __grid_constant__ Search given, RowMap map) {
  const Search search = as_compiled<PLAIN>(given);
  __shared__ Advance work;
  stage.begin();
  Team team = {int(threadIdx.x), THREADS};
  int slot = map.slots[blockIdx.x];
  if (slot >= 0) advance_load(&search, slot, &work, team);
  stage.wait();
  if (slot >= 0) advance_request(&search, slot, &work, team);
}

void launch_advance(Launcher &launcher, const SearchOp &op, int rows) {
  launcher.launch(search_is_plain(*op.search) ? advance_kernel<true> : advance_kernel<false>,
                  {unsigned(rows / op.map.beams), THREADS},
                  {"advance", double(rows) * op.search->keep * sizeof(Candidate)}, *op.search,
                  op.map);
}
