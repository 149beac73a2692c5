#include "braid/telemetry/time_spent.h"

#include <optional>

#include "braid/graph/op.h"

namespace braid::telemetry {
namespace {

std::optional<TimeSpent::Kind> kind_of(const graph::Node& node) {
  if (node.op->communicates()) return std::nullopt;
  if (node.segment == graph::Segment::Totals || node.segment == graph::Segment::Update)
    return TimeSpent::kUpdate;
  switch (node.op->kind()) {
    case graph::OpKind::Matmul: return TimeSpent::kMatmul;
    case graph::OpKind::Attention: return TimeSpent::kAttention;
    case graph::OpKind::Mhc: return TimeSpent::kMhc;
    case graph::OpKind::Loss: return TimeSpent::kLoss;
    default: return std::nullopt;
  }
}

}  // namespace

TimeSpent time_by_kind(std::span<const executor::NodeTiming> spans) {
  TimeSpent spent;
  for (const executor::NodeTiming& span : spans) {
    if (const auto kind = kind_of(*span.node)) spent.seconds[*kind] += span.end - span.begin;
  }
  return spent;
}

}  // namespace braid::telemetry
