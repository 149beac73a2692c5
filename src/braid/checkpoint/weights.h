#pragma once

#include <filesystem>
#include <span>

#include "braid/checkpoint/format.h"

namespace braid::checkpoint {

/// A checkpoint's weights, for a process that reads them alone, without MPI. Any fault is an
/// InputError that names the file.
class Weights {
 public:
  explicit Weights(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const Header& header() const { return header_; }

  /// Reads a whole weight, and verifies its shape and its checksum.
  std::vector<float> read(const std::string& name, const Shape& shape) const;
  /// The same in bounded memory. The checksum is verified only after the last chunk.
  void read_in_chunks(const std::string& name, const Shape& shape,
                      const std::function<void(const std::vector<float>&)>& take) const;

 private:
  std::filesystem::path path_;
  Header header_;
};

/// The text of the config in any file that a run can start from, or empty if it has none.
std::string read_config(const std::filesystem::path& path);

/// Compares the names and shapes in any file that a run can start from with those of `shards`.
void check_weights(const std::filesystem::path& path, std::span<const Shard> shards);

}  // namespace braid::checkpoint
