#pragma once

#include <filesystem>
#include <memory>

#include "braid/checkpoint/format.h"
#include "braid/comm/communicator.h"
#include "braid/comm/mpi/session.h"
#include "braid/device/device.h"

namespace braid::comm::mpi {
class Group;
}

namespace braid::checkpoint {

/// Saves and loads sharded tensors. All ranks make every call together, with the same tensors in
/// the same order, and a failure is a SharedError that names the file. One thread of the store's
/// own makes every HDF5 call, and talks to the other ranks on a communicator of its own.
class Store {
 public:
  Store(const comm::mpi::Session& session, Device& device);

  /// Writes one file under a temporary name, then syncs and renames it. After a failure, HDF5 may
  /// hold a file that it cannot close: end the process without finalizing MPI.
  void save(const std::filesystem::path& path, const Header& header, std::span<const Shard> shards);

  /// Each rank writes its own arrays, to a path of its own.
  void dump(const std::filesystem::path& path, const Arrays& arrays);

  Header read_header(const std::filesystem::path& path);

  /// Reads `shards`, and checks each tensor's checksum if it has one. The groups that the shards
  /// lie in, such as "params", must hold exactly these tensors.
  void load(const std::filesystem::path& path, std::span<const Shard> shards);

 private:
  Store(std::unique_ptr<comm::mpi::Group> group, Device& device);

  Device& device_;
  const comm::mpi::Group& group_;  // Owned by `communicator_`.
  comm::Communicator communicator_;
};

}  // namespace braid::checkpoint
