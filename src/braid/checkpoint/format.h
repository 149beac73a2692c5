#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braid/base/shape.h"
#include "braid/checkpoint/history.h"
#include "braid/device/address.h"

// What a checkpoint holds. docs/files.md describes the format for those who read it elsewhere.

namespace braid::checkpoint {

constexpr int64_t kFormatVersion = 1;

/// How far a run has come, in tokens.
struct DataPosition {
  int64_t in_data =
      0;  ///< Counts all epochs and skipped batches; a branch to other data resets it.
  int64_t tokens = 0;
};

struct Header {
  int64_t step = 0;
  std::string config;  ///< The text of config.ini.
  uint64_t data_fingerprint = 0;
  std::optional<DataPosition> position;  ///< If absent, every step had the config's batch.
  History history{};
};

/// One rank's shard of a tensor of f32: boxes of the whole, packed one after another in device
/// memory. Over all ranks, the boxes cover the tensor exactly once.
struct Shard {
  std::string path;  ///< The name in the file, such as "params/norm.weight".
  Shape shape;
  std::vector<Box> boxes;
  Address address{};
};

/// A tensor on the host.
struct Array {
  std::vector<int64_t> sizes;
  std::vector<float> values;
};
using Arrays = std::map<std::string, Array>;

/// Calls `visit(box, address)` for chunks of the shard that are small enough to copy to the host,
/// and for one MPI-IO transfer.
void for_chunks(const Shard& shard, const std::function<void(const Box&, Address)>& visit);

bool are_finite(std::span<const float> values);

/// The wrapping sum of hash(index, bits) over a box of a tensor that is `width` wide. The sums of
/// any boxes that cover a tensor add up to the same checksum.
uint64_t checksum(const Box& box, int64_t width, std::span<const float> values);

}  // namespace braid::checkpoint
