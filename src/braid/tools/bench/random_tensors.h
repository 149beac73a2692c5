#pragma once

#include <vector>

#include "braid/backend/backend.h"
#include "braid/device/pool.h"
#include "braid/tools/bench/mhc_reference.h"

namespace braid::bench {

/// Makes a benchmark's operands on a device, and reads them back. Kernels that use them are
/// launched on its stream.
class RandomTensors {
 public:
  /// Rows repeat with this period, so a few tokens' answers check every token. The period is
  /// coprime to a tile's size.
  static constexpr int64_t kPeriod = 7;

  RandomTensors(backend::Backend& backend, const kernels::Target& target)
      : backend_(backend), target_(target), stream_(backend.make_compute_stream(target.threads)) {}

  const kernels::Kernels& kernels() const { return backend_.kernels(); }
  const kernels::Target& target() const { return target_; }
  Stream& stream() const { return *stream_; }

  /// A tensor of NaNs, which show up if read. The threads that will use it touch it first.
  kernels::View blank(DType dtype, int64_t rows, int64_t columns);
  Address workspace(int64_t bytes) { return blank(DType::F32, ceil_div(bytes, 4), 1).address; }
  /// A tensor of normally distributed values. With `by_token`, the rows repeat.
  kernels::View normal(DType dtype, int64_t rows, int64_t columns, double deviation, bool by_token);
  /// A column of i32.
  kernels::View integers(const std::vector<int32_t>& values);

  /// Copies a view to the host. An absent view gives no numbers.
  Numbers read(const kernels::View& view);
  /// Whether every row has the bits of the row one period before it.
  bool repeats(const kernels::View& view);

 private:
  backend::Backend& backend_;
  kernels::Target target_;
  Device& device_ = backend_.device();
  Pool pool_{device_};
  std::unique_ptr<Stream> stream_;
};

}  // namespace braid::bench
