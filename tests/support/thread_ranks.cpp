#include "support/thread_ranks.h"

#include <gtest/gtest.h>

#include <future>
#include <map>

#include "braid/base/error.h"

namespace braid::test {
namespace {

struct Mailboxes {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> queues;  // By (from, to).

  ~Mailboxes() {
    for (const auto& [link, queue] : queues)
      EXPECT_TRUE(queue.empty()) << "a message was never received";
  }
};

class ThreadTransport final : public comm::Transport {
 public:
  ThreadTransport(std::shared_ptr<Mailboxes> mail, int rank, int size)
      : owner_(std::move(mail)), mail_(*owner_), rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void exchange(std::span<const comm::Outgoing> sends, std::span<const comm::Incoming> receives,
                const comm::Work& meanwhile) override {
    if (meanwhile) meanwhile();
    std::unique_lock lock(mail_.mutex);
    for (const comm::Outgoing& send : sends) {
      if (send.bytes.empty()) continue;
      mail_.queues[{rank_, send.peer}].emplace_back(send.bytes.begin(), send.bytes.end());
    }
    mail_.changed.notify_all();
    for (const comm::Incoming& receive : receives) {
      if (receive.bytes.empty()) continue;
      auto& queue = mail_.queues[{receive.peer, rank_}];
      if (!mail_.changed.wait_for(lock, std::chrono::minutes(1), [&] { return !queue.empty(); })) {
        throw Error("rank {} waits in vain for rank {}", rank_, receive.peer);
      }
      if (queue.front().size() != receive.bytes.size()) throw Error("a message has the wrong size");
      std::copy(queue.front().begin(), queue.front().end(), receive.bytes.begin());
      queue.pop_front();
    }
  }

 private:
  std::shared_ptr<Mailboxes> owner_;
  Mailboxes& mail_;
  int rank_;
  int size_;
};

class SparseTransport final : public comm::Transport {
 public:
  SparseTransport(std::vector<int> peers, std::unique_ptr<comm::Transport> whole)
      : peers_(std::move(peers)), whole_(std::move(whole)) {}

  int rank() const override { return whole_->rank(); }
  int size() const override { return whole_->size(); }

  void exchange(std::span<const comm::Outgoing> sends, std::span<const comm::Incoming> receives,
                const comm::Work& meanwhile) override {
    const auto has_link = [&](const auto& message) {
      return message.bytes.empty() || std::ranges::count(peers_, message.peer) > 0;
    };
    EXPECT_TRUE(std::ranges::all_of(sends, has_link) && std::ranges::all_of(receives, has_link))
        << "rank " << rank() << " lacks a link";
    whole_->exchange(sends, receives, meanwhile);
  }

 private:
  std::vector<int> peers_;
  std::unique_ptr<comm::Transport> whole_;
};

}  // namespace

std::unique_ptr<comm::Transport> only_to(std::vector<int> peers,
                                         std::unique_ptr<comm::Transport> transport) {
  return std::make_unique<SparseTransport>(std::move(peers), std::move(transport));
}

void on_threads(int ranks, const std::function<void(int rank)>& body) {
  std::vector<std::future<void>> running(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    running[rank] = std::async(std::launch::async, body, rank);
  for (std::future<void>& rank : running) rank.get();
}

std::vector<std::unique_ptr<comm::Transport>> memory_transports(int ranks) {
  const auto mail = std::make_shared<Mailboxes>();
  std::vector<std::unique_ptr<comm::Transport>> transports(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    transports[rank] = std::make_unique<ThreadTransport>(mail, rank, ranks);
  return transports;
}

void on_thread_ranks(int ranks, const std::function<void(comm::Communicator&)>& body) {
  auto transports = memory_transports(ranks);
  on_threads(ranks, [&](int rank) {
    comm::Communicator communicator(std::move(transports[rank]));
    body(communicator);
  });
}

}  // namespace braid::test
