#pragma once

#include <filesystem>
#include <optional>
#include <span>

#include "braid/checkpoint/format.h"
#include "braid/checkpoint/hdf5.h"

// What one rank reads of a checkpoint by itself.

namespace braid::checkpoint {

/// Refuses a file of a newer format.
hdf5::Handle open_checkpoint(const std::filesystem::path& path);

/// Opens a checkpoint for `work`, without MPI, and returns how its bytes are wrong, or nothing. Any
/// other fault becomes an InputError that names the file.
std::string find_damage(const std::filesystem::path& path, const std::function<void(hid_t)>& work);

/// Like find_damage, but damage is an InputError too.
void with_checkpoint(const std::filesystem::path& path, const std::function<void(hid_t)>& work);

Header header_of(hid_t file);

/// The groups that the shards lie in, such as "params", must hold exactly their tensors.
void check_tensors(hid_t file, std::span<const Shard> shards);

std::optional<uint64_t> stored_checksum(hid_t dataset);

struct StoredTensor {
  std::optional<int64_t> offset;  ///< In the file, if the tensor lies there whole, as native f32.
  std::optional<uint64_t> checksum;
};

/// Checks the shards' tensors, and finds each.
std::vector<StoredTensor> locate_tensors(hid_t file, std::span<const Shard> shards);

using TakeChunk = std::function<void(size_t shard, const Box&, Address, const std::vector<float>&)>;

/// Reads the shards in chunks, and returns as find_damage does. It reads no metadata unless a
/// tensor has no offset, as may be in a file that another program wrote.
std::string read_shards(const std::filesystem::path& path, std::span<const Shard> shards,
                        std::span<const StoredTensor> stored, const TakeChunk& take);

/// Passes all of a vector or a matrix to `take`, in order, and checks any checksum.
void read_verified(hid_t dataset, const std::string& name,
                   const std::function<void(const std::vector<float>&)>& take);

/// Reads a box, and throws unless all its numbers are finite.
std::vector<float> read_finite(hid_t dataset, const std::string& name, const Box& box);

}  // namespace braid::checkpoint
