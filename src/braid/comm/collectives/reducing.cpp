// The collectives that reduce.

#include <utility>

#include "braid/comm/collectives/communicator.h"
#include "braid/comm/collectives/host_tree.h"

namespace braid::comm {
namespace {

/// A slice is long enough to hide a round's latency, and short enough to be added from cache.
constexpr int64_t kSliceBytes = int64_t{1} << 20;

/// The elements `slice` of a part, counted from its start, as far as it has them.
Bytes slice_of(Address whole, Range part, Range slice, DType dtype) {
  return bytes_at(whole, intersect(slice.shifted(part.begin), part), dtype);
}

}  // namespace

// Each rank sends every other rank that rank's part, and adds up the P copies of its own. That
// moves as few bytes as a ring does, but a ring adds each part in a different order. The parts
// travel in slices, which bounds the staging memory and keeps it in cache.
void Communicator::reduce_slices(Address whole, Parts parts, const Signature& call,
                                 const Destination& destination,
                                 const std::function<void(Range, ConstBytes)>& then) {
  const int64_t width = size_of(call.dtype);
  const int64_t most =
      std::max<int64_t>(1, std::min(kSliceBytes, agreed_.staging_bytes / 2 / size()) / width);
  const int64_t needed = std::min(most, parts[rank()].size()) * width * size();
  if (std::ssize(terms_) < needed) terms_ = std::vector<std::byte>(needed);

  Round round(size());
  std::vector<const std::byte*> terms(size());
  for_blocks({0, longest(parts)}, most, [&](Range slice) {
    const ConstBytes own = slice_of(whole, parts[rank()], slice, call.dtype);
    for (int peer = 0; peer < size(); ++peer) {
      round.to[peer] = slice_of(whole, parts[peer], slice, call.dtype);
      round.from[peer] = Bytes(terms_).subspan(peer * own.size(), own.size());
    }
    const Bytes result = destination(slice, round.from[rank()]);
    // One term can land where the result will be, which leaves less to pass through the cache.
    if (!overlaps_any(result, round.to)) round.from[(rank() + 1) % size()] = result;
    for (int peer = 0; peer < size(); ++peer) terms[peer] = round.from[peer].data();
    terms[rank()] = std::exchange(round.to[rank()], {}).data();
    run(round, slice.size() * width);
    reduce_in_order(terms, result, call.dtype, call.reduction);
    then(slice, result);
  });
}

void Communicator::reduce_to_parts(Address whole, Address part, Parts parts,
                                   const Signature& call) {
  if (hierarchy_.spans_nodes()) {
    for (int peer = 0; peer < size(); ++peer)
      sent_bytes_ += peer == rank() ? 0 : parts[peer].size() * size_of(call.dtype);
    return Tree(*this, call.dtype, call.reduction).reduce_scatter_v(whole, part, parts);
  }
  const Bytes result = bytes_at(part, {0, parts[rank()].size()}, call.dtype);
  // Written from the start of `whole`, the result stays behind the slices that are yet to be read.
  // Anywhere else in `whole`, the result has to wait in this rank's own place.
  const bool waits = part != whole && overlaps_any(result, whole, parts, call.dtype);
  const Bytes place = waits ? bytes_at(whole, parts[rank()], call.dtype) : result;
  reduce_slices(
      whole, parts, call,
      [&](Range slice, Bytes) {
        return slice_of(address_of(place.data()), {0, parts[rank()].size()}, slice, call.dtype);
      },
      [](Range, ConstBytes) {});
  move_bytes(place, result);
}

void Communicator::reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype,
                                    Reduction reduction) {
  const Signature call{Operation::ReduceScatterV, dtype, reduction};
  open(call, parts);
  reduce_to_parts(whole, part, parts, call);
}

void Communicator::reduce_scatter(Address whole, Address part, int64_t count, DType dtype,
                                  Reduction reduction) {
  const Signature call{Operation::ReduceScatter, dtype, reduction, 0, count};
  open(call);
  reduce_to_parts(whole, part, split_parts(count * size(), size()), call);
}

// A reduce-scatter and an all-gather, slice by slice: each rank sends 2 (P - 1) / P of the buffer.
void Communicator::all_reduce(Address input, Address output, int64_t count, DType dtype,
                              Reduction reduction) {
  const Signature call{Operation::AllReduce, dtype, reduction, 0, count};
  open(call);
  if (hierarchy_.spans_nodes()) {
    sent_bytes_ += sent_in_all_reduce(count, rank(), size()) * size_of(dtype);
    return Tree(*this, dtype, reduction).all_reduce(input, output, count);
  }
  const std::vector<Range> parts = split_parts(count, size());
  Round round(size());
  reduce_slices(
      input, parts, call,
      [&](Range slice, Bytes) { return slice_of(output, parts[rank()], slice, dtype); },
      [&](Range slice, ConstBytes result) {
        for (int peer = 0; peer < size(); ++peer) {
          round.to[peer] = result;
          round.from[peer] = slice_of(output, parts[peer], slice, dtype);
        }
        run(round, slice.size() * size_of(dtype));
      });
}

// A reduce-scatter and a gather: the root receives 2 (P - 1) / P of the buffer. With two ranks, the
// root receives no more if it does all the adding, which saves the way back.
void Communicator::reduce(Address input, Address output, int64_t count, DType dtype,
                          Reduction reduction, int root) {
  const Signature call{Operation::Reduce, dtype, reduction, root, count};
  open(call);
  std::vector<Range> parts = split_parts(count, size());
  if (size() == 2) parts = {{0, root == 0 ? count : 0}, {0, root == 1 ? count : 0}};
  Round round(size());
  reduce_slices(
      input, parts, call,
      [&](Range slice, Bytes spare) {
        return rank() == root ? slice_of(output, parts[root], slice, dtype) : spare;
      },
      [&](Range slice, ConstBytes result) {
        round.to[root] = result;
        for (int peer = 0; rank() == root && peer < size(); ++peer) {
          round.from[peer] = slice_of(output, parts[peer], slice, dtype);
        }
        run(round, slice.size() * size_of(dtype));
      });
}

}  // namespace braid::comm
