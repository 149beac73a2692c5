#pragma once

#include "braid/bindings/hccl/core/comm_config.h"
#include "braid/bindings/hccl/core/runtime.h"
#include "braid/bindings/hccl/core/spans.h"
#include "braid/comm/collectives/communicator.h"
#include "braid/comm/tcp/tcp_transport.h"

namespace braid::hccl {

/// What an HcclComm handle points to: one rank's end of a communicator. Its operations run on the
/// caller's streams, in the order in which they were called. After a failure it refuses more until
/// it is resumed.
class HcclCommunicator {
 public:
  using Operation = std::function<void(comm::Communicator&)>;

  struct Place {
    std::shared_ptr<comm::tcp::Endpoint> endpoint;
    comm::tcp::TransportPlan plan;
    std::vector<int> world_ranks;  ///< Empty for the world itself.
    int device = 0;
  };

  HcclCommunicator(Place place, const CommConfig& config);

  /// This process's live communicators.
  static Handles<HcclCommunicator>& handles();

  int rank() const { return place_.plan.rank; }
  int size() const { return static_cast<int>(place_.plan.members.size()); }
  const std::string& name() const { return name_; }
  int device() const { return place_.device; }
  const comm::Members& members() const { return place_.plan.members; }
  const std::vector<int>& world_ranks() const { return place_.world_ranks; }
  bool is_world() const { return is_world_; }

  /// The handle of the oldest communicator on the thread's device that `fits`; or else of the only
  /// one in the process that does; or else null.
  static HcclComm find(const std::function<bool(const HcclCommunicator&)>& fits);

  /// What the program has told the communicator of its memory.
  struct Books {
    std::mutex mutex;
    Spans ranges{"memory range"}, active{"active block"};
    Spans registered{"registered block"}, windows{"symmetric window"};
    std::map<void*, void*> window_handles;  ///< By the windows' starts.
    uint64_t most_window_gigabytes = 0;
  } books;

  /// Whether HcomCreateGroup made it.
  std::atomic<bool> is_group = false;

  void await_links();
  /// Queues an operation on the stream of an aclrtStream `handle`.
  void enqueue(void* handle, Operation operation);
  /// Waits for the queued operations.
  void finish();

  /// Throws the failure of an operation or of a link, if there is one.
  void check();
  void suspend();
  void resume();
  void set_nics(const std::vector<comm::tcp::NicOrder>& orders);

  /// This rank's end of the sub-communicator of `ranks`. It does not wait for the other ranks.
  /// Ends belong together if they have the same ranks, id and name, and after that by their order.
  std::shared_ptr<HcclCommunicator> split(const std::vector<int>& ranks, uint64_t id,
                                          const CommConfig& config);

 private:
  struct Links;

  std::shared_ptr<Links> connect();
  std::shared_ptr<Links> links();

  Place place_;
  bool is_world_;
  std::string name_;
  int64_t staging_bytes_;

  std::mutex mutex_;
  std::shared_ptr<Links> links_;  // Queued operations keep their links across a resume.
  AclStream::Mark last_operation_;
  uint64_t connections_ = 0;
  std::vector<comm::tcp::NicOrder> orders_;  // Each rank's latest order, oldest first.
  std::map<uint64_t, uint64_t> splits_;      // How often each split has been made.
};

}  // namespace braid::hccl
