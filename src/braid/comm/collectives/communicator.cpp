// How every collective opens, and the collectives that only move bytes.

#include "braid/comm/collectives/communicator.h"

#include <set>
#include <utility>

#include "braid/base/random.h"
#include "braid/comm/collectives/host_tree.h"
#include "braid/comm/failure.h"

namespace braid::comm {

Communicator::Communicator(std::unique_ptr<Transport> transport, int64_t staging_bytes)
    : transport_(std::move(transport)),
      staging_bytes_(staging_bytes),
      hierarchy_(std::vector<int>(size()), rank()) {}

void Communicator::reconnect(std::unique_ptr<Transport> transport, int64_t staging_bytes) {
  transport_ = std::move(transport);
  staging_bytes_ = staging_bytes;
}

void Communicator::open(const Signature& signature, int64_t longest_bytes, uint64_t balance) {
  agreed_ = check_signatures(*transport_, signature, {staging_bytes_, longest_bytes, balance});
}

void Communicator::open(Signature signature, Parts parts) {
  if (std::ssize(parts) != size()) {
    throw Error("a collective of {} ranks was given {} parts", size(), parts.size());
  }
  for (const Range& part : parts) {
    signature.elements += part.size();
    signature.counts_hash = hash(signature.counts_hash, part.size());
  }
  try {
    open(signature);
  } catch (const Failure& failure) {
    if (failure.cause() != Cause::Disagreement) throw;
    constexpr size_t kShown = 16;
    std::string counts;
    for (const Range& part : parts.first(std::min(parts.size(), kShown)))
      counts += fmt::format(" {}", part.size());
    throw Failure(failure.cause(), "{}; rank {} has the counts{}{}", failure.what(), rank(), counts,
                  parts.size() > kShown ? " ..." : "");
  }
}

void Communicator::run(const Round& round, int64_t longest_bytes) {
  int64_t bytes = -std::ssize(round.to[rank()]);
  for (const ConstBytes block : round.to) bytes += std::ssize(block);
  sent_bytes_ += bytes;
  for (int peer = 0; peer < size(); ++peer) {
    if (hierarchy_.is_remote(peer)) crossing_.add_message(std::ssize(round.to[peer]));
  }
  round.run(*transport_, longest_bytes, relayed_, agreed_.staging_bytes / 2);
}

void Communicator::barrier() { open({Operation::Barrier}); }

void Communicator::all_gather_v(Address part, Address whole, Parts parts, DType dtype) {
  open({Operation::AllGatherV, dtype}, parts);
  gather(part, whole, parts, dtype);
}

void Communicator::all_gather(Address part, Address whole, int64_t count, DType dtype) {
  open({.operation = Operation::AllGather, .dtype = dtype, .elements = count});
  gather(part, whole, split_parts(count * size(), size()), dtype);
}

// One round, in which every byte crosses once to each rank that needs it.
void Communicator::gather(Address part, Address whole, Parts parts, DType dtype) {
  if (hierarchy_.spans_nodes()) {
    sent_bytes_ += parts[rank()].size() * size_of(dtype) * (size() - 1);
    return Tree(*this, dtype).all_gather_v(part, whole, parts);
  }
  const Bytes place = bytes_at(whole, parts[rank()], dtype);
  ConstBytes own(pointer(part), place.size());
  if (overlaps_any(own, whole, parts, dtype)) move_bytes(std::exchange(own, place), place);
  Round round(size());
  for (int peer = 0; peer < size(); ++peer) {
    round.to[peer] = own;
    round.from[peer] = bytes_at(whole, parts[peer], dtype);
  }
  run(round, longest(parts) * size_of(dtype));
}

void Communicator::scatter(Address whole, Address part, int64_t count, DType dtype, int root) {
  open({.operation = Operation::Scatter, .dtype = dtype, .root = root, .elements = count});
  Round round(size());
  round.from[root] = bytes_at(part, {0, count}, dtype);
  for (int peer = 0; rank() == root && peer < size(); ++peer) {
    round.to[peer] = bytes_at(whole, {peer * count, (peer + 1) * count}, dtype);
  }
  run(round, count * size_of(dtype));
}

// The root scatters the buffer among the other ranks, which then all-gather it. So no rank sends or
// receives more than the buffer once.
void Communicator::broadcast(Address buffer, int64_t count, DType dtype, int root) {
  open({.operation = Operation::Broadcast, .dtype = dtype, .root = root, .elements = count});
  if (size() == 1) return;
  if (hierarchy_.spans_nodes()) {
    std::vector<Range> of_root(size());
    of_root[root] = {0, count};
    return gather(buffer, buffer, of_root, dtype);
  }
  std::vector<Range> parts = split_parts(count, size() - 1);
  parts.insert(parts.begin() + root, Range{});
  Round scattering(size());
  Round gathering(size());
  const Bytes own = scattering.from[root] = bytes_at(buffer, parts[rank()], dtype);
  for (int peer = 0; peer < size(); ++peer) {
    if (rank() == root) {
      scattering.to[peer] = bytes_at(buffer, parts[peer], dtype);
    } else if (peer != root) {
      gathering.to[peer] = own;
      gathering.from[peer] = bytes_at(buffer, parts[peer], dtype);
    }
  }
  for (const Round* round : {&scattering, &gathering}) run(*round, longest(parts) * size_of(dtype));
}

void Communicator::all_to_all(Address input, Address output, int64_t count, DType dtype) {
  open({.operation = Operation::AllToAll, .dtype = dtype, .elements = count});
  Round round(size());
  for (int peer = 0; peer < size(); ++peer) {
    round.to[peer] = bytes_at(input, {peer * count, (peer + 1) * count}, dtype);
    round.from[peer] = bytes_at(output, {peer * count, (peer + 1) * count}, dtype);
  }
  run(round, count * size_of(dtype));
}

// No rank knows the others' counts, so the signature cannot hold them. But a hash of each block,
// added by its sender and taken away by its receiver, leaves a balance of zero if all agree.
void Communicator::all_to_all_v(Address input, Parts to, DType input_dtype, Address output,
                                Parts from, DType output_dtype) {
  Round round(size());
  uint64_t balance = 0;
  for (int peer = 0; peer < size(); ++peer) {
    round.to[peer] = bytes_at(input, to[peer], input_dtype);
    round.from[peer] = bytes_at(output, from[peer], output_dtype);
    balance += hash(hash(rank(), peer), round.to[peer].size()) -
               hash(hash(peer, rank()), round.from[peer].size());
  }
  open({.operation = Operation::AllToAllV, .dtype = input_dtype, .output_dtype = output_dtype},
       longest(to) * size_of(input_dtype), balance);
  if (agreed_.balance != 0) explain_imbalance(round);
  run(round, agreed_.longest_bytes);
}

// Each rank tells each peer what it will send, and all hear of one that expects something else.
void Communicator::explain_imbalance(const Round& round) {
  std::vector<size_t> sending(size());
  std::vector<size_t> coming(size());
  Round sizes(size());
  for (int peer = 0; peer < size(); ++peer) {
    sending[peer] = round.to[peer].size();
    sizes.to[peer] = bytes_of(sending[peer]);
    sizes.from[peer] = writable_bytes_of(coming[peer]);
  }
  run(sizes, sizeof(size_t));

  struct Pair {
    int sender = 0, receiver = 0;
    size_t sent = 0, expected = 0;
  } odd;
  const auto note = [&](const Pair& pair, int /*distance*/ = 0) {
    odd = pair.sent != pair.expected ? pair : odd;
  };
  for (int peer = 0; peer < size(); ++peer) {
    note({peer, rank(), coming[peer], round.from[peer].size()});
  }
  disseminate(*transport_, odd, note);
  throw Failure(Cause::Disagreement,
                "ranks disagree: in AlltoAllV, rank {} sends {} bytes to rank {}, which "
                "expects {}",
                odd.sender, odd.sent, odd.receiver, odd.expected);
}

// Signatures go to the ranks at distances that are powers of two.
std::vector<int> usual_peers(const Hierarchy& hierarchy) {
  const std::vector<int> in_tree = hierarchy.peers();
  std::set<int> peers(in_tree.begin(), in_tree.end());
  const int rank = hierarchy.rank(), size = hierarchy.size();
  for (int distance = 1; distance < size; distance *= 2)
    peers.insert({(rank + distance) % size, (rank - distance + size) % size});
  return {peers.begin(), peers.end()};
}

}  // namespace braid::comm
