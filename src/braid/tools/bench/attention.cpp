#include "braid/tools/bench/attention.h"

#include <algorithm>
#include <functional>

#include "braid/base/random.h"
#include "braid/tools/bench/random_tensors.h"
#include "braid/tools/bench/timing.h"

namespace braid::bench {
namespace {

/// Documents begin at the multiples of their length, or less than `jitter` tokens later.
std::vector<int32_t> document_positions(const AttentionSizes& sizes, int64_t jitter) {
  std::vector<int32_t> positions(sizes.sequences * sizes.seq_len);
  for (int64_t row = 0; row < std::ssize(positions); ++row) {
    const int64_t place = row % sizes.seq_len;
    const int64_t late = place % sizes.document_len;
    const auto start = static_cast<int64_t>(hash(0, row - late) % jitter);
    const bool starts = place < sizes.document_len ? place == 0 : late == start;
    positions[row] = starts ? 0 : positions[row - 1] + 1;
  }
  return positions;
}

}  // namespace

std::vector<AttentionTiming> bench_attention(const AttentionSizes& sizes, backend::Backend& backend,
                                             const kernels::Target& target, double least_seconds) {
  using kernels::View;
  RandomTensors tensors(backend, target);
  const int64_t tokens = sizes.sequences * sizes.seq_len;
  const auto matrix = [&](int64_t heads) {
    return tensors.normal(sizes.dtype, tokens, heads * sizes.head_dim, 1, /*by_token=*/true);
  };
  const auto qkv = [&] {
    return kernels::Qkv{matrix(sizes.heads), matrix(sizes.kv_heads), matrix(sizes.kv_heads)};
  };
  const kernels::Qkv in = qkv(), gradients = qkv();
  const View y = matrix(sizes.heads), dy = matrix(sizes.heads);
  const View logsumexp = tensors.blank(DType::F32, tokens, sizes.heads);
  const kernels::AttentionShape causal{sizes.seq_len, sizes.head_dim};
  const Address workspace = tensors.workspace(
      std::max(target.workspaces->attention_forward_workspace(causal, in, target.threads),
               target.workspaces->attention_backward_workspace(causal, in, target.threads)));

  std::vector<AttentionTiming> timings;
  std::vector<std::function<void()>> works;
  const auto add = [&](const char* mask, const kernels::AttentionShape& shape, View positions) {
    timings.push_back({mask});
    works.emplace_back([&, shape, positions] {
      tensors.stream().launch([&] {
        tensors.kernels().attention_forward(shape, in, positions, y, logsumexp, workspace);
      });
    });
    works.emplace_back([&, shape, positions] {
      tensors.stream().launch([&] {
        tensors.kernels().attention_backward(shape, in, positions, y, logsumexp, dy, gradients,
                                             workspace);
      });
    });
  };
  add("causal", causal, {});
  add("documents", causal, tensors.integers(document_positions(sizes, 1)));
  add("unaligned documents", causal,
      tensors.integers(document_positions(sizes, std::min<int64_t>(sizes.document_len, 64))));
  add("window",
      {.seq_len = sizes.seq_len, .head_dim = sizes.head_dim, .window = sizes.document_len}, {});

  const std::vector<double> seconds = time_in_turn(works, 3, least_seconds, &tensors.stream());
  for (size_t i = 0; i < timings.size(); ++i) {
    timings[i].forward_seconds = seconds[2 * i];
    timings[i].backward_seconds = seconds[2 * i + 1];
  }
  return timings;
}

}  // namespace braid::bench
