#include "braid/backend/cuda/tiling/rms_norm.h"

#include <fmt/format.h>

namespace braid::cuda {

RmsNormTiling::RmsNormTiling(const View& x) {
  const int64_t wanted = ceil_div(x.columns * size_of(x.dtype), int64_t{kHeldVectors} * 16);
  threads = static_cast<int>(std::clamp<int64_t>(round_up(wanted, 32), 32, kMostThreads));
  holds_rows = wanted <= threads;
}

Tilings<int64_t> rms_norm_backward_tilings(const View& x) {
  // What a multiprocessor holds at once, with 128 registers for each thread.
  constexpr int64_t kResidentThreads = 512;
  // With fewer rows, a block's partial sum would weigh too much beside its rows.
  constexpr int64_t kFewestRows = 4;

  Tilings<int64_t> tilings{
      fmt::format("RMSNorm backward of {} x {}, {}", x.rows, x.columns, name_of(x.dtype))};
  // An H100 filled once, by half and twice; an A100; a B200.
  for (const int multiprocessors : {132, 66, 264, 108, 148}) {
    const int64_t blocks = std::min(ceil_div(x.rows, kFewestRows),
                                    multiprocessors * kResidentThreads / RmsNormTiling(x).threads);
    tilings.add(blocks, fmt::format("{} blocks", blocks));
  }
  return tilings;
}

int64_t rms_norm_backward_workspace(const View& x, int /*threads*/) {
  const int64_t blocks = std::ranges::max(rms_norm_backward_tilings(x).all);
  return round_up(blocks * x.columns * size_of(DType::F32), kGpuAlignment);
}

}  // namespace braid::cuda
