#pragma once

#include "braid/comm/collectives/parts.h"
#include "braid/comm/collectives/tree_collectives.h"

namespace braid::comm {

/// One opened call of a communicator, along its hierarchy.
class Communicator::Tree final : public TreeCollectives {
 public:
  Tree(Communicator& owner, DType dtype, Reduction reduction = Reduction::Sum)
      : TreeCollectives(owner.hierarchy_, dtype,
                        std::min(kHostScratchBytes, owner.agreed_.staging_bytes / 2)),
        owner_(owner),
        reduction_(reduction) {}

 private:
  Address scratch(int64_t bytes) override {
    if (std::ssize(owner_.terms_) < bytes) owner_.terms_ = std::vector<std::byte>(bytes);
    return address_of(owner_.terms_.data());
  }

  void copy(Address from, Address to, int64_t bytes) override {
    std::memmove(pointer(to), pointer(from), bytes);
  }

  void exchange(std::span<const Message> messages) override {
    std::vector<Outgoing> sends;
    std::vector<Incoming> receives;
    for (const Message& message : messages) {
      const Bytes bytes = bytes_at(message.address, {0, message.count}, message.dtype);
      if (message.direction == Operation::Recv) {
        receives.push_back({message.peer, bytes});
        continue;
      }
      sends.push_back({message.peer, bytes});
      if (owner_.hierarchy_.is_remote(message.peer))
        owner_.crossing_.add_message(std::ssize(bytes));
    }
    owner_.transport_->exchange(sends, receives, nullptr);
  }

  void sum(const Terms& terms, Address result) override {
    std::vector<const std::byte*> rows(terms.rows);
    for (int64_t row = 0; row < terms.rows; ++row)
      rows[row] = pointer(terms.address + row * terms.stride * size_of(dtype()));
    reduce_in_order(rows, bytes_at(result, {0, terms.count}, dtype()), dtype(), reduction_);
  }

  Communicator& owner_;
  Reduction reduction_;
};

}  // namespace braid::comm
