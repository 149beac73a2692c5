#include "braid/passes/passes.h"

#include "braid/graph/autodiff.h"
#include "braid/graph/verify.h"

namespace braid::passes {

void run_passes(graph::Graph& graph, const PassOptions& options) {
  const auto run = [&](std::string_view name, const std::function<void()>& pass) {
    if (!pass) return;
    pass();
    verify(graph, name);
  };
  verify(graph, "building the model");
  run("cast_weights_to_bf16", [&] { cast_weights_to_bf16(graph); });
  graph::trace_gradients(graph);
  run("parallelizing", options.parallelize);
  run("fuse_mhc", [&] { fuse_mhc(graph); });
  run("differentiating", options.differentiate);
  if (options.defers_weight_gradients)
    run("defer_weight_gradients", [&] { defer_weight_gradients(graph); });
  if (options.differentiate) run("fuse_accumulation", [&] { fuse_accumulation(graph); });
  run("fuse_primitives", [&] { fuse_primitives(graph); });
  // Full recomputation repeats the all-gathers anyway.
  if (!options.regathering_groups.empty() && options.recompute != Recompute::Full)
    run("regather", [&] { regather(graph, options.regathering_groups); });
  run("recompute", [&] { recompute(graph, options.recompute, options.backward_follows_at_once); });
  if (options.fuses_loss && options.recompute != Recompute::Full)
    run("fuse_loss", [&] { fuse_loss(graph); });
}

}  // namespace braid::passes
