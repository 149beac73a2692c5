#include "braid/comm/collectives/tree_collectives.h"

namespace braid::comm {

/// The same fraction of each part. With several levels, the pieces are packed into scratch memory
/// in the hierarchy's order, which makes each lane one message. With one, they stay where they are.
class TreeCollectives::Slice {
 public:
  Slice(const TreeCollectives& tree, Address whole, Parts parts, int64_t slices, int64_t index)
      : tree_(tree), whole_(whole), starts_{0} {
    for (const int rank : tree.hierarchy_.order()) {
      const int64_t size = ceil_div(parts[rank].size(), slices);
      pieces_.push_back(
          intersect(Range{0, size}.shifted(parts[rank].begin + index * size), parts[rank]));
      starts_.push_back(starts_.back() + pieces_.back().size());
      if (rank != tree.hierarchy_.rank()) continue;
      own_lane = {std::ssize(pieces_) - 1, std::ssize(pieces_)};
      own_offset = pieces_.back().begin - parts[rank].begin;
    }
  }

  bool is_packed() const { return tree_.hierarchy_.levels().size() > 1; }
  int64_t packed_size() const { return is_packed() ? tree_.padded(starts_.back()) : 0; }
  int64_t size(Range lane) const { return starts_[lane.end] - starts_[lane.begin]; }
  Address address(Range lane) const {
    return is_packed() ? tree_.at(scratch, starts_[lane.begin])
                       : tree_.at(whole_, pieces_[lane.begin].begin);
  }

  /// The same on every rank. The terms of sums follow the packed pieces.
  int64_t scratch_size(Adds adds) const {
    int64_t terms = 0;
    for (const Hierarchy::Level& level : tree_.hierarchy_.levels()) {
      for (const Range lane : level.lanes)
        terms = std::max(terms, level.most_sources * tree_.padded(size(lane)));
    }
    return packed_size() + (adds == Adds::Yes ? terms : 0);
  }

  /// Calls `visit(in the whole, packed, count)` for each piece, if they are packed.
  template <class Visit>
  void for_pieces(const Visit& visit) const {
    for (size_t i = 0; is_packed() && i < pieces_.size(); ++i)
      visit(tree_.at(whole_, pieces_[i].begin), tree_.at(scratch, starts_[i]), pieces_[i].size());
  }

  Address scratch{};
  Range own_lane;
  int64_t own_offset = 0;  ///< Of this rank's piece, in its part.

 private:
  const TreeCollectives& tree_;
  Address whole_;
  std::vector<Range> pieces_;
  std::vector<int64_t> starts_;
};

int64_t TreeCollectives::padded(int64_t count) const {
  return round_up(count, kAlignment / size_of(dtype_));
}

void TreeCollectives::move(Address from, Address to, int64_t count) {
  if (count > 0 && from != to) copy(from, to, count * size_of(dtype_));
}

// The first slice is the largest.
void TreeCollectives::for_slices(Address whole, Parts parts, Adds adds,
                                 const std::function<void(const Slice&)>& visit) {
  const auto needed = [&](int64_t slices) {
    return Slice(*this, whole, parts, slices, 0).scratch_size(adds) * size_of(dtype_);
  };
  const int64_t most = longest(parts);
  int64_t slices = 1;
  int64_t bytes = needed(slices);
  for (; bytes > scratch_bytes_ && slices < most; bytes = needed(slices))
    slices = std::min(most, ceil_div(slices * bytes, scratch_bytes_));
  for (int64_t index = 0; index < slices; ++index) {
    Slice slice(*this, whole, parts, slices, index);
    slice.scratch = scratch(bytes);
    visit(slice);
  }
}

void TreeCollectives::all_gather_v(Address part, Address whole, Parts parts) {
  const int rank = hierarchy_.rank();
  for_slices(whole, parts, Adds::No, [&](const Slice& slice) {
    move(at(part, slice.own_offset), slice.address(slice.own_lane), slice.size(slice.own_lane));
    for (size_t level = hierarchy_.levels().size(); level-- > 0;) {
      std::vector<Message> messages;
      for (const auto& [lane, agent, sources] : hierarchy_.levels()[level].joins) {
        const int64_t count = slice.size(lane);
        if (count == 0) continue;
        if (agent != rank)
          messages.push_back({Operation::Recv, agent, slice.address(lane), count, dtype_});
        for (const int source : sources) {
          if (source != rank)
            messages.push_back({Operation::Send, source, slice.address(lane), count, dtype_});
        }
      }
      exchange(messages);
    }
    slice.for_pieces(
        [&](Address place, Address packed, int64_t count) { move(packed, place, count); });
  });
}

void TreeCollectives::reduce_scatter_v(Address whole, Address part, Parts parts) {
  const int rank = hierarchy_.rank();
  for_slices(whole, parts, Adds::Yes, [&](const Slice& slice) {
    slice.for_pieces(
        [&](Address place, Address packed, int64_t count) { move(place, packed, count); });
    for (const Hierarchy::Level& level : hierarchy_.levels()) {
      std::vector<Message> messages;
      std::vector<std::pair<Terms, Address>> sums;
      Address row = at(slice.scratch, slice.packed_size());
      for (const auto& [lane, agent, sources] : level.joins) {
        const int64_t count = slice.size(lane);
        if (count == 0) continue;
        if (agent != rank) {
          messages.push_back({Operation::Send, agent, slice.address(lane), count, dtype_});
          continue;
        }
        const bool is_last = &level == &hierarchy_.levels().back();
        sums.emplace_back(Terms{row, std::ssize(sources), padded(count), count},
                          is_last ? at(part, slice.own_offset) : slice.address(lane));
        for (const int source : sources) {
          if (source == rank) {
            move(slice.address(lane), row, count);
          } else {
            messages.push_back({Operation::Recv, source, row, count, dtype_});
          }
          row = at(row, padded(count));
        }
      }
      exchange(messages);
      for (const auto& [terms, result] : sums) sum(terms, result);
    }
  });
}

void TreeCollectives::all_reduce(Address input, Address output, int64_t count) {
  constexpr int64_t kVectorBytes = 16;
  const std::vector<Range> parts =
      split_parts(count, hierarchy_.size(), kVectorBytes / size_of(dtype_));
  const Address own = at(output, parts[hierarchy_.rank()].begin);
  reduce_scatter_v(input, own, parts);
  all_gather_v(own, output, parts);
}

}  // namespace braid::comm
