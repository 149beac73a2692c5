#pragma once

#include "braid/bindings/hccl/core/hccl_communicator.h"

namespace braid::hccl {

/// A thread's calls between HcclGroupStart and HcclGroupEnd. Outside those, each is carried out at
/// once.
class GroupedCalls {
 public:
  using Communicator = std::shared_ptr<HcclCommunicator>;

  static GroupedCalls& of_thread();

  bool is_open() const { return depth_ > 0; }
  void start() { ++depth_; }
  /// Carries out all the calls that it can, and then throws the first failure.
  void end();

  void add(const Communicator& communicator, aclrtStream stream,
           HcclCommunicator::Operation collective);
  void add(const Communicator& communicator, aclrtStream stream,
           std::vector<comm::Message> messages);
  /// `make` may wait for other ranks, so in a group it gets a thread.
  void create(HcclComm* handle, const std::function<Communicator()>& make);

 private:
  struct Batch {
    std::vector<aclrtStream> streams;
    std::vector<comm::Message> messages;
  };

  static void queue(HcclCommunicator& communicator, const Batch& batch);

  int depth_ = 0;
  std::vector<std::function<void()>> calls_;
  std::vector<std::pair<Communicator, Batch>> batches_;
};

}  // namespace braid::hccl
