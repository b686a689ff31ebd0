// Runs a plan: by plain launches the first time it meets an extent, from a graph after that, or
// with a time stamp in each kernel for a profile.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>

#include "kernels/cuda/plan.h"

// The kernels of a larger pass outlast their launches, and its extents seldom come again.
enum { MOST_CAPTURED_PASS_ROWS = 4096, LAUNCHES_OF_OP = 5 };

static bool launch_directly(Card *card, const Plan *plan, Extent extent, Trace *trace,
                            Error *error) {
  Launcher launcher = {card, error, trace};
  lower_plan(launcher, *plan, extent);
  launcher.stamp({});
  return launcher.ok;
}

static bool capture(Card *card, const Plan *plan, Extent extent, Trace *trace,
                    cudaGraphExec_t *replay, Error *error) {
  if (!CUDA_OK(cudaStreamBeginCapture(card->stream, cudaStreamCaptureModeRelaxed), error))
    return false;
  bool ok = launch_directly(card, plan, extent, trace, error);
  cudaGraph_t graph = nullptr;
  cudaError_t ended = cudaStreamEndCapture(card->stream, &graph);
  ok = ok && cuda_succeeded(ended, "cudaStreamEndCapture", error) &&
       CUDA_OK(cudaGraphInstantiate(replay, graph, 0), error);
  if (graph) cudaGraphDestroy(graph);
  return ok;
}

// A kernel's time runs from the end of its wait to the end of the next one's: its true share of
// the run, with all overlap in place.
static void add_to_profile(Profile *profile, const Trace &trace, const uint64_t *stamps) {
  for (int i = 0; i + 1 < trace.count; i++) {
    const Trace::Entry &entry = trace.entries[i];
    char name[sizeof profile->kernels[0].name];
    bool same = strcmp(entry.label, entry.work.kernel) == 0;
    snprintf(name, sizeof name, same ? "%s" : "%s (%s)", entry.label, entry.work.kernel);
    profile_add(profile, name, int64_t(stamps[i + 1] - stamps[i]) * 1e-9, entry.work.bytes,
                entry.work.operations);
  }
}

static bool launch_profiled(Card *card, const Plan *plan, Extent extent, Error *error) {
  Trace trace = {nullptr, static_cast<uint64_t *>(card->upload), 0,
                 LAUNCHES_OF_OP * plan->count + 1};
  trace.entries =
      static_cast<Trace::Entry *>(calloc(trace.capacity, sizeof(Trace::Entry) + sizeof(uint64_t)));
  if (!trace.entries) return FAIL_MEMORY(error);
  auto *stamps = reinterpret_cast<uint64_t *>(trace.entries + trace.capacity);
  cudaGraphExec_t replay = nullptr;
  bool ok = capture(card, plan, extent, &trace, &replay, error) &&
            CUDA_OK(cudaGraphUpload(replay, card->stream), error) &&
            CUDA_OK(cudaGraphLaunch(replay, card->stream), error) &&
            CUDA_OK(cudaMemcpyAsync(stamps, trace.stamps, trace.count * sizeof *stamps,
                                    cudaMemcpyDeviceToHost, card->stream),
                    error) &&
            CUDA_OK(cudaStreamSynchronize(card->stream), error);
  if (ok) add_to_profile(card->base.profile, trace, stamps);
  if (replay) cudaGraphExecDestroy(replay);
  free(trace.entries);
  return ok;
}

bool card_launch_plan(Card *card, Plan *plan, Extent extent, Error *error) {
  if (extent.rows == 0 || plan->count == 0) return true;
  NsightRange range(plan->reads_cache ? "step" : "pass");
  int longest = 32;  // kernels take it only as a hint or a bound, so a few values serve
  while (longest < extent.longest) longest *= 2;
  extent.longest = std::max({1, extent.longest, std::min(longest, plan->capacity.longest)});
  if (card->base.profile) return launch_profiled(card, plan, extent, error);
  bool capturable = card->base.launch_mode == LAUNCH_CAPTURED &&
                    (plan->reads_cache || extent.rows <= MOST_CAPTURED_PASS_ROWS);
  for (int i = 0; capturable && i < plan->graph_count; i++) {
    auto &graph = plan->graphs[i];
    if (memcmp(&graph.extent, &extent, sizeof extent) != 0) continue;
    return (graph.replay || capture(card, plan, extent, nullptr, &graph.replay, error)) &&
           CUDA_OK(cudaGraphLaunch(graph.replay, card->stream), error);
  }
  if (capturable && plan->graph_count < MAX_GRAPHS)
    plan->graphs[plan->graph_count++].extent = extent;
  return launch_directly(card, plan, extent, nullptr, error);
}
