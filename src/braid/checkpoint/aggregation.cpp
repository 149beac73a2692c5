#include "braid/checkpoint/aggregation.h"

#include <cstring>
#include <utility>

#include "braid/comm/collectives/host.h"
#include "braid/device/pinned_buffer.h"

namespace braid::checkpoint {
namespace {

constexpr int64_t kBlockElements = int64_t{1} << 20;
/// A tensor is aggregated if that saves more than seven writes in eight.
constexpr int64_t kMostRunsInABlock = 8;

void append(std::vector<std::byte>& bytes, std::span<const std::byte> more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

}  // namespace

Aggregation::Aggregation(comm::Communicator& communicator, std::span<const Shard> shards)
    : communicator_(communicator), shards_(shards), is_covered_(shards.size()) {
  std::vector<uint64_t> runs(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const Box& box : shards[i].boxes)
      runs[i] += box.columns.size() == columns_of(shards[i].shape) ? 1 : box.rows.size();
  }
  runs = comm::all_reduce(communicator, std::move(runs));
  for (size_t i = 0; i < shards.size(); ++i) {
    const int64_t rows = rows_of(shards[i].shape), width = columns_of(shards[i].shape);
    const int64_t block_rows = ceil_div(kBlockElements, width);
    is_covered_[i] = std::cmp_greater(runs[i], kMostRunsInABlock * ceil_div(rows, block_rows));
    if (!is_covered_[i]) continue;
    for_blocks({0, rows}, block_rows, [&](Range some) {
      blocks_.push_back({i, {some, {0, width}}, {}});
    });
  }
}

/// Appends each box that this rank has of the block, and after it its numbers.
void Aggregation::append_own(const Piece& block, std::vector<std::byte>& bytes) const {
  const Shard& shard = shards_[block.tensor];
  Address address = shard.address;
  for (const Box& box : shard.boxes) {
    const int64_t row_bytes = box.columns.size() * size_of(DType::F32);
    if (const Box part{intersect(block.box.rows, box.rows), box.columns}; part.size() > 0) {
      append(bytes, comm::bytes_of(part));
      append(bytes, PinnedBuffer::on_host(address + (part.rows.begin - box.rows.begin) * row_bytes,
                                          part.rows.size() * row_bytes));
    }
    address = address + box.rows.size() * row_bytes;
  }
}

std::optional<Piece> Aggregation::assemble(int64_t round) {
  // A round's blocks lie far apart, so that no rank holds much of them.
  std::vector<std::vector<std::byte>> to(communicator_.size());
  for (int64_t i = round; i < std::ssize(blocks_); i += rounds())
    append_own(blocks_[i], to[i / rounds()]);
  const std::vector<std::byte> received = comm::all_to_all(communicator_, std::move(to));
  const int64_t own = communicator_.rank() * rounds() + round;
  if (own >= std::ssize(blocks_)) return std::nullopt;

  Piece block = blocks_[own];
  block.values.resize(block.box.size());
  const std::byte* next = received.data();
  const auto take = [&](void* into, size_t bytes) {
    std::memcpy(into, std::exchange(next, next + bytes), bytes);
  };
  while (next != received.data() + received.size()) {
    Box box;
    take(&box, sizeof(box));
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      const int64_t first =
          (row - block.box.rows.begin) * block.box.columns.size() + box.columns.begin;
      take(&block.values[first], box.columns.size() * sizeof(float));
    }
  }
  return block;
}

}  // namespace braid::checkpoint
