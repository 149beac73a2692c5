#include "braid/train/dump.h"

#include <fnmatch.h>

#include <utility>

#include "braid/train/step_program.h"

namespace braid::train {
namespace {

using graph::Segment;
using graph::ValueId;

/// Of what the two passes write, and the weights that they read.
std::set<ValueId> find_matches(const executor::Program& program, const std::string& pattern) {
  std::set<ValueId> found;
  const auto consider = [&](ValueId id, bool is_written) {
    if (id == graph::kAbsent) return;
    const graph::Value& value = program.values[id];
    const bool is_bucket = value.name.starts_with("the ");
    if ((is_written || value.storage == graph::Storage::Pool) && !is_bucket &&
        (value.dtype == DType::F32 || value.dtype == DType::BF16) &&
        ::fnmatch(pattern.c_str(), value.name.c_str(), 0) == 0) {
      found.insert(id);
    }
  };
  for (const Segment segment : {Segment::Forward, Segment::ReceiveGradient, Segment::Backward}) {
    for (const executor::Instruction& instruction : program.segment(segment)) {
      for (const ValueId id : instruction.node.inputs) consider(id, false);
      for (const ValueId id : instruction.node.outputs) consider(id, true);
    }
  }
  return found;
}

}  // namespace

void check_dumped(const Blueprint& blueprint, passes::Recompute recompute) {
  std::vector<std::string> unmatched = blueprint.config().run.dump;
  for (int stage = 0; stage < blueprint.mesh().stages() && !unmatched.empty(); ++stage) {
    const StepProgram step =
        sketch_step_program(blueprint, blueprint.mesh().rank_at({.stage = stage}), recompute);
    std::erase_if(unmatched, [&](const std::string& pattern) {
      return !find_matches(step.program, pattern).empty();
    });
  }
  if (unmatched.empty()) return;
  const Config& config = blueprint.config();
  throw InputError(
      "run.dump: no tensor is named {}; give a weight's name, or an activation's from 'braid plan "
      "--buffers'{}",
      unmatched.front(),
      config.parallel.zero > 1 || config.train.reproducible
          ? ". Weights need a parallel.zero below 3, and their gradients one below 2 and no "
            "train.reproducible"
          : "");
}

Dump::Dump(const executor::Program& program, const std::vector<std::string>& patterns,
           Device& device)
    : program_(program), device_(device) {
  for (const std::string& pattern : patterns) wanted_.merge(find_matches(program, pattern));
}

executor::Probe Dump::start(const executor::Executor& executor) {
  for (const ValueId id : wanted_) {
    if (program_.values[id].storage == graph::Storage::Pool)
      copy(id, program_.placements[id].view({}, executor.address(id)));
  }
  return [this](ValueId id, const kernels::View& view) {
    if (wanted_.contains(id)) copy(id, view);
  };
}

checkpoint::Arrays Dump::finish() { return std::exchange(arrays_, {}); }

void Dump::copy(ValueId id, const kernels::View& view) {
  const std::lock_guard lock(mutex_);
  const graph::Value& value = program_.values[id];
  checkpoint::Array& array = arrays_[value.name];
  if (!counts_tokens(program_.placements[id].rows)) array = {};
  const int64_t rows = view.rows + (array.sizes.empty() ? 0 : array.sizes[0]);
  array.sizes = sizes_of(value.shape);
  array.sizes[0] = rows;
  const auto append = [&](const auto& elements) {
    for (const auto element : elements) array.values.push_back(to_float(element));
  };
  view.dtype == DType::F32 ? append(device_.download<float>(view.address, view.size()))
                           : append(device_.download<Bf16>(view.address, view.size()));
}

}  // namespace braid::train
