#include "braid/train/dump.h"

#include <fnmatch.h>

#include <utility>

namespace braid::train {

using graph::Segment;
using graph::ValueId;

std::set<ValueId> find_dumped(const executor::Program& program,
                              const std::vector<std::string>& patterns) {
  std::set<ValueId> used, found;
  for (const Segment segment : {Segment::Forward, Segment::Backward}) {
    for (const executor::Instruction& instruction : program.segment(segment)) {
      used.insert(instruction.node.inputs.begin(), instruction.node.inputs.end());
      used.insert(instruction.node.outputs.begin(), instruction.node.outputs.end());
    }
  }
  used.erase(graph::kAbsent);
  for (const std::string& pattern : patterns) {
    bool matches = false;
    for (const ValueId id : used) {
      const graph::Value& value = program.values[id];
      if ((value.dtype != DType::F32 && value.dtype != DType::BF16) ||
          ::fnmatch(pattern.c_str(), value.name.c_str(), 0) != 0) {
        continue;
      }
      found.insert(id);
      matches = true;
    }
    if (matches) continue;
    throw InputError(
        "run.dump: no tensor is named {}; give a weight's name, or an activation's from 'braid "
        "plan --buffers'",
        pattern);
  }
  return found;
}

Dump::Dump(const executor::Program& program, const std::vector<std::string>& patterns,
           Device& device)
    : program_(program), device_(device) {
  for (const ValueId id : find_dumped(program, patterns)) {
    (program.values[id].storage == graph::Storage::Arena ? passing_ : lasting_).insert(id);
  }
}

void Dump::note(ValueId id, const kernels::View& view) {
  if (passing_.contains(id)) copy(id, view);
}

checkpoint::Arrays Dump::finish(const executor::Executor& executor) {
  for (const ValueId id : lasting_) {
    kernels::View view = program_.placements[id].extent;
    view.address = executor.address(id);
    copy(id, view);
  }
  return std::exchange(arrays_, {});
}

void Dump::copy(ValueId id, const kernels::View& view) {
  const std::lock_guard lock(mutex_);
  const graph::Value& value = program_.values[id];
  checkpoint::Array& array = arrays_[value.name];
  if (!program_.placements[id].by_token) array = {};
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
