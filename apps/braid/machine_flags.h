#pragma once

#include "braid/base/text.h"
#include "braid/tools/plan/machine.h"
#include "flags.h"

// The flags that describe another machine to a forecast.

namespace braid::app {

inline void add_machine_options(po::options_description& options) {
  auto add = options.add_options();
  add("machine", text(), "A node of eight GPUs: a100, h100, h200 or b200.");
  add("ranks-per-node", po::value<int64_t>(), "Ranks that share a machine. By default, all.");
  add("flops", text(), "FLOP/s of one rank's matmuls. By default, this machine's are measured.");
  add("bandwidth", text(), "Bytes a second that a rank sends to other nodes.");
  add("node-bandwidth", text(), "Bytes a second that a rank sends within its node.");
  add("latency", text(), "Seconds that a short message takes to another node.");
}

inline const plan::GpuNode* preset_of(const po::variables_map& values) {
  if (values.count("machine") == 0) return nullptr;
  const std::string name = text_of(values, "machine");
  for (const plan::GpuNode& node : plan::kGpuNodes) {
    if (node.name == lowercase(name)) return &node;
  }
  throw InputError("--machine {}: expected a100, h100, h200 or b200", name);
}

inline plan::MachineFacts machine_facts(const po::variables_map& values, int64_t per_node) {
  const plan::GpuNode* preset = preset_of(values);
  if (preset != nullptr) per_node = plan::GpuNode::kGpus;
  return {
      values.count("ranks-per-node") > 0 ? within(values, "ranks-per-node", 1, 1 << 20) : per_node,
      positive(values, "flops", "1e12"),
      positive(values, "bandwidth", "the bytes 2.5e10 or 25GB", Unit::Bytes),
      positive(values, "latency", "the seconds 2e-6"),
      positive(values, "node-bandwidth", "the bytes 3e11 or 300GB", Unit::Bytes),
      preset};
}

}  // namespace braid::app
