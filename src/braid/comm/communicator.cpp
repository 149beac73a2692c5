#include "braid/comm/communicator.h"

#include <algorithm>

#include "braid/base/error.h"
#include "braid/base/random.h"
#include "braid/comm/sum.h"
#include "braid/device/pointer.h"

namespace braid::comm {
namespace {

std::span<std::byte> bytes_of(Address base, Range elements, DType dtype) {
  return {pointer(base + elements.begin * size_of(dtype)),
          static_cast<size_t>(elements.size() * size_of(dtype))};
}

}  // namespace

std::vector<Range> split_parts(int64_t total, int ranks) {
  std::vector<Range> parts(ranks);
  for (int rank = 0; rank < ranks; ++rank) parts[rank] = split(total, ranks, rank);
  return parts;
}

Communicator::Communicator(std::unique_ptr<Transport> transport, int64_t staging_bytes)
    : transport_(std::move(transport)), staging_bytes_(staging_bytes) {}

void Communicator::all_gather_v(Address part, Address whole, Parts parts, DType dtype) {
  open(Collective::AllGatherV, parts, dtype);
  gather(part, whole, parts, dtype);
}

void Communicator::reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype) {
  open(Collective::ReduceScatterV, parts, dtype);
  reduce(whole, part, parts, dtype);
}

// A reduce-scatter and an all-gather: each rank sends 2 (P - 1) / P of the buffer.
void Communicator::all_reduce(Address input, Address output, int64_t count, DType dtype) {
  const std::vector<Range> parts = split_parts(count, size());
  open(Collective::AllReduce, parts, dtype);
  const Address part = output + parts[rank()].begin * size_of(dtype);
  reduce(input, part, parts, dtype);
  gather(part, output, parts, dtype);
}

void Communicator::open(Collective collective, Parts parts, DType dtype) {
  if (std::ssize(parts) != size()) {
    throw Error("a collective of {} ranks was given {} parts", size(), parts.size());
  }
  Signature signature{collective, dtype};
  for (const Range& part : parts) {
    signature.elements += part.size();
    signature.counts_hash = hash(signature.counts_hash, part.size());
  }
  check_signatures(*transport_, signature);
}

// Each rank sends its part straight to the P - 1 others, so every byte crosses once to each rank
// that needs it. Each starts with its own neighbour, which spreads the load.
void Communicator::gather(Address part, Address whole, Parts parts, DType dtype) {
  const std::span<std::byte> own = bytes_of(part, {0, parts[rank()].size()}, dtype);
  std::vector<Outgoing> sends;
  std::vector<Incoming> receives;
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (rank() + distance) % size();
    sends.push_back({peer, own});
    receives.push_back({peer, bytes_of(whole, parts[peer], dtype)});
  }
  transport_->exchange(sends, receives);
  const std::span<std::byte> place = bytes_of(whole, parts[rank()], dtype);
  if (place.data() != own.data()) std::copy(own.begin(), own.end(), place.begin());
}

// Each rank sends every other rank that rank's part, and adds up the P copies of its own. That
// moves as few bytes as a ring does, but a ring adds each part in a different order. The parts
// travel in slices, which bounds the staging memory and keeps it in cache.
void Communicator::reduce(Address whole, Address part, Parts parts, DType dtype) {
  const int64_t slice = std::max<int64_t>(1, staging_bytes_ / size() / size_of(dtype));
  int64_t longest = 0;
  for (const Range& range : parts) longest = std::max(longest, range.size());
  const size_t needed = std::min(slice, longest) * size() * size_of(dtype);
  if (staging_.size() < needed) staging_.resize(needed);

  for_blocks({0, longest}, slice, [&](Range block) {
    const auto slice_for = [&](int peer) {
      return bytes_of(whole, intersect(block.shifted(parts[peer].begin), parts[peer]), dtype);
    };
    const std::span<const std::byte> own = slice_for(rank());
    std::vector<Outgoing> sends;
    std::vector<Incoming> receives;
    std::vector<const std::byte*> terms(size(), own.data());
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = (rank() + distance) % size();
      sends.push_back({peer, slice_for(peer)});
      receives.push_back({peer, std::span(staging_).subspan(peer * own.size(), own.size())});
      terms[peer] = receives.back().bytes.data();
    }
    transport_->exchange(sends, receives);
    sum_in_order(terms, bytes_of(part, intersect(block, {0, parts[rank()].size()}), dtype), dtype);
  });
}

}  // namespace braid::comm
