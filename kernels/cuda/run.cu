// Runs a plan: by plain launches the first time it meets an extent, from a graph after that, or
// with a time stamp in each kernel for a profile.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>

#include "kernels/cuda/plan.h"

// The kernels of a larger pass outlast their launches, and its extents seldom come again.
enum { MOST_CAPTURED_PASS_ROWS = 4096 };

static bool capture(Card *card, const Launcher &list, uint64_t *stamps, cudaGraphExec_t *replay) {
  Error *error = list.error;
  if (!CUDA_OK(cudaStreamBeginCapture(card->stream, cudaStreamCaptureModeRelaxed), error))
    return false;
  bool ok = issue_launches(card, list, stamps);
  cudaGraph_t graph = nullptr;
  cudaError_t ended = cudaStreamEndCapture(card->stream, &graph);
  ok = ok && cuda_succeeded(ended, "cudaStreamEndCapture", error) &&
       CUDA_OK(cudaGraphInstantiate(replay, graph, 0), error);
  if (graph) cudaGraphDestroy(graph);
  return ok;
}

// A kernel's time runs from the end of its wait to the end of the next one's: its true share of
// the run, with all overlap in place.
static void add_to_profile(Profile *profile, const Launcher &list, const uint64_t *stamps) {
  for (int i = 0; i < list.count; i++) {
    const Launch &launch = list.launches[i];
    char name[sizeof profile->kernels[0].name];
    bool same = strcmp(launch.label, launch.work.kernel) == 0;
    snprintf(name, sizeof name, same ? "%s" : "%s (%s)", launch.label, launch.work.kernel);
    profile_add(profile, name, int64_t(stamps[i + 1] - stamps[i]) * 1e-9, launch.work.bytes,
                launch.work.operations);
  }
}

static bool launch_profiled(Card *card, const Launcher &list) {
  Error *error = list.error;
  size_t bytes = (list.count + 1) * sizeof(uint64_t);
  auto *stamps = static_cast<uint64_t *>(malloc(bytes));
  if (!stamps) return FAIL_MEMORY(error);
  cudaGraphExec_t replay = nullptr;
  bool ok =
      capture(card, list, static_cast<uint64_t *>(card->upload), &replay) &&
      CUDA_OK(cudaGraphUpload(replay, card->stream), error) &&
      CUDA_OK(cudaGraphLaunch(replay, card->stream), error) &&
      CUDA_OK(cudaMemcpyAsync(stamps, card->upload, bytes, cudaMemcpyDeviceToHost, card->stream),
              error) &&
      CUDA_OK(cudaStreamSynchronize(card->stream), error);
  if (ok) add_to_profile(card->base.profile, list, stamps);
  if (replay) cudaGraphExecDestroy(replay);
  free(stamps);
  return ok;
}

// Where the graph for this extent is kept, or NULL if the run is to be launched directly.
static cudaGraphExec_t *find_graph(const Card *card, Plan *plan, Extent extent) {
  if (card->base.profile || card->base.launch_mode != LAUNCH_CAPTURED ||
      (!plan->is_step && extent.rows > MOST_CAPTURED_PASS_ROWS))
    return nullptr;
  for (int i = 0; i < plan->graph_count; i++)
    if (memcmp(&plan->graphs[i].extent, &extent, sizeof extent) == 0)
      return &plan->graphs[i].replay;
  if (plan->graph_count < MAX_GRAPHS) plan->graphs[plan->graph_count++].extent = extent;
  return nullptr;
}

bool card_launch_plan(Card *card, Plan *plan, Extent extent, Error *error) {
  if (extent.rows == 0 || plan->count == 0) return true;
  NsightRange range(plan->is_step ? "step" : "pass");
  int longest = 32;  // kernels take it only as a hint or a bound, so a few values serve
  while (longest < extent.longest) longest *= 2;
  extent.longest = std::max({1, extent.longest, std::min(longest, plan->capacity.longest)});
  cudaGraphExec_t *replay = find_graph(card, plan, extent);
  if (!replay || !*replay) {
    Launcher list(card, error);
    lower_plan(list, *plan, extent);
    if (card->base.profile) return launch_profiled(card, list);
    if (!replay) return issue_launches(card, list);
    if (!capture(card, list, nullptr, replay)) return false;
  }
  return CUDA_OK(cudaGraphLaunch(*replay, card->stream), error);
}
