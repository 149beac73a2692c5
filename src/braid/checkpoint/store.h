#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <memory>

#include "braid/checkpoint/format.h"
#include "braid/comm/collectives/host.h"
#include "braid/comm/mpi/session.h"
#include "braid/device/device.h"

namespace braid::comm::mpi {
class MpiTransport;
}

namespace braid::checkpoint {

/// A file's bytes are not those of the checkpoint that it should be. All ranks throw it together.
class Damaged : public comm::SharedError {
 public:
  explicit Damaged(const std::string& message) : SharedError(message, 2) {}
};

/// The loss, its gradient or the weights are not finite. All ranks throw it together.
class Diverged : public comm::SharedError {
 public:
  Diverged(int64_t step, std::string_view how)
      : SharedError(fmt::format("training diverged at step {}, {}", step, how), 1) {}
};

/// Saves and loads sharded tensors. All ranks make every call together, with the same tensors in
/// the same order, and a failure is a SharedError that names the file. One thread of the store's
/// own makes every HDF5 call, and talks to the other ranks on a communicator of its own.
class Store {
 public:
  /// A call fails on its rank alone if the store's thread makes no progress for `timeout_seconds`.
  Store(const comm::mpi::Session& session, Device& device, double timeout_seconds);

  /// Begins to write one file under its temporary name. The shards
  /// lie in host memory, which is read once `filled`, if given, is ready, and must not change until
  /// `finish_save`. Rank 0 then calls `commit`, on the store's thread.
  void start_save(std::filesystem::path path, Header header, std::vector<Shard> shards,
                  EventPtr filled, std::function<void()> commit);
  /// Writes a checkpoint without tensors, and deletes it. It fails as a save does.
  void try_saving(const std::filesystem::path& path);
  bool is_saving() const { return saving_.valid(); }
  /// Whether `finish_save` would return or throw at once. This rank may ask alone.
  bool is_save_done() const;
  /// Returns the seconds that saving took. After a failure, HDF5 may hold a file that it cannot
  /// close: end the process without finalizing MPI.
  double finish_save();

  /// Runs `work`, which must not throw, between saves, on this rank alone.
  void in_background(std::function<void()> work) { communicator_.stream().launch(std::move(work)); }

  /// Writes run.dump's tensors. Each rank writes its own arrays, to a path of its own.
  void dump(const std::filesystem::path& path, const Arrays& arrays);

  Header read_header(const std::filesystem::path& path);

  /// Reads `shards`, and checks each tensor's checksum if it has one. The groups that the shards
  /// lie in, such as "params", must hold exactly these tensors.
  void load(const std::filesystem::path& path, std::span<const Shard> shards);

 private:
  Store(std::unique_ptr<comm::mpi::MpiTransport> transport, Device& device, double timeout_seconds);

  std::future<void> start(std::function<void()> work);
  void await(std::future<void> result) const;
  /// Calls comm::agree, and counts its end as progress.
  void agree(const std::function<void()>& work);
  void note_progress();

  class Partial;
  void write(const Partial& partial, const Header& header, std::span<const Shard> shards);
  /// `find` says how the file is damaged, if it is. Damage that fewer than `alike` ranks find is
  /// no fault of the file.
  void expect_whole(const std::filesystem::path& path, const std::function<std::string()>& find,
                    int64_t alike = 1);
  /// Gives all ranks what `work` returns.
  std::string read_metadata(const std::filesystem::path& path,
                            const std::function<std::string(int64_t file)>& work);

  Device& device_;
  double timeout_seconds_;
  std::atomic<double> progressed_at_ = 0;
  std::future<void> saving_;
  double save_seconds_ = 0;
  const comm::mpi::MpiTransport& transport_;  // Owned by `communicator_`.
  comm::Communicator communicator_;
};

}  // namespace braid::checkpoint
