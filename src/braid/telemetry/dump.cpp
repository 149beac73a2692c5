#include "braid/telemetry/dump.h"

#include <fnmatch.h>

#include <map>
#include <set>

#include "braid/compiler/step_program.h"

namespace braid::telemetry {
namespace {

using graph::Segment;
using graph::ValueId;

using Tensors = std::map<std::string, std::set<ValueId>>;  // By name.

/// What the forward and backward passes write, and the weights they read.
Tensors dumpable(const executor::Program& program) {
  Tensors found;
  const auto consider = [&](ValueId id, bool is_written) {
    if (id == graph::kAbsent) return;
    const graph::Value& value = program.values[id];
    if ((is_written || value.storage == graph::Storage::Parameter) && !value.is_flat_buffer &&
        (value.dtype == DType::F32 || value.dtype == DType::BF16)) {
      found[value.name].insert(id);
    }
  };
  for (const Segment segment :
       {Segment::Forward, Segment::ReceiveGradient, Segment::Backward, Segment::WeightGradient}) {
    for (const graph::Node* node : program.nodes(segment)) {
      if (node->evaluation_only) continue;
      for (const ValueId id : node->inputs) consider(id, false);
      for (const ValueId id : node->outputs) consider(id, true);
    }
  }
  return found;
}

bool is_glob(const std::string& pattern) {
  return pattern.find_first_of("*?[\\") != std::string::npos;
}

/// Each glob is tried on every tensor.
void check_globs(const std::vector<std::string>& patterns) {
  constexpr int kMostGlobs = 1024;
  constexpr size_t kMostBytes = 255;
  int globs = 0;
  for (const std::string& pattern : patterns) {
    if (!is_glob(pattern)) continue;
    if (++globs > kMostGlobs) throw InputError("run.dump has more than {} globs", kMostGlobs);
    if (pattern.size() > kMostBytes)
      throw InputError("run.dump: {:.20}... is longer than {} bytes", pattern, kMostBytes);
  }
}

std::vector<ValueId> find_matches(const Tensors& tensors, const std::string& pattern) {
  const auto [first, last] =
      is_glob(pattern) ? std::pair(tensors.begin(), tensors.end()) : tensors.equal_range(pattern);
  std::vector<ValueId> found;
  for (auto named = first; named != last; ++named) {
    if (::fnmatch(pattern.c_str(), named->first.c_str(), 0) == 0)
      found.insert(found.end(), named->second.begin(), named->second.end());
  }
  return found;
}

}  // namespace

void check_dumped(const compiler::ParallelPlan& plan, passes::Recompute recompute) {
  std::vector<std::string> unmatched = plan.config().run.dump;
  check_globs(unmatched);
  for (int stage = 0; stage < plan.mesh().stages() && !unmatched.empty(); ++stage) {
    const compiler::StepProgram step =
        compiler::sketch_step_program(plan, plan.mesh().rank_at({.stage = stage}), recompute);
    const Tensors tensors = dumpable(step.program);
    std::erase_if(unmatched, [&](const std::string& pattern) {
      return !find_matches(tensors, pattern).empty();
    });
  }
  if (unmatched.empty()) return;
  const Config& config = plan.config();
  throw InputError(
      "run.dump: no tensor is named {}; give a weight's name, or an activation's from 'braid plan "
      "--buffers'{}",
      unmatched.front(),
      config.parallel.zero > 1 || config.train.reproducible
          ? ". Weights need a parallel.zero below 3, and their gradients one below 2 and no "
            "train.reproducible"
          : "");
}

executor::Taps dump_taps(const executor::Program& program,
                         const std::vector<std::string>& patterns) {
  if (patterns.empty()) return {};
  check_globs(patterns);
  const Tensors tensors = dumpable(program);
  executor::Taps taps;
  for (const std::string& pattern : patterns) {
    for (const ValueId id : find_matches(tensors, pattern)) {
      const bool is_weight = program.values[id].storage == graph::Storage::Parameter;
      taps[id] = is_weight ? executor::Tap::BeforeRun : executor::Tap::Written;
    }
  }
  return taps;
}

checkpoint::Arrays dumped_arrays(const executor::Program& program,
                                 const executor::Readings& readings) {
  checkpoint::Arrays arrays;
  for (const auto& [id, reading] : readings) {
    checkpoint::Array array{sizes_of(program.values[id].shape)};
    array.sizes[0] = reading.view.rows;
    if (reading.view.dtype == DType::F32) {
      array.values = reading.elements<float>();
    } else {
      for (const Bf16 element : reading.elements<Bf16>()) array.values.push_back(to_float(element));
    }
    arrays[program.values[id].name] = std::move(array);
  }
  return arrays;
}

}  // namespace braid::telemetry
