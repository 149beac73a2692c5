// The routing of a mixture of experts. No row is listed twice, so no kernel needs an atomic.

#include "braid/backend/cuda/gpu_stream.h"
#include "braid/backend/cuda/kernels/elements.h"
#include "braid/backend/cuda/kernels/kernels.h"

namespace braid::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;

struct TopKArgs {
  const float* scores;
  float* chosen;
  int64_t rows;
  int experts, k;
};

/// A number that is higher for the expert that wins. No two of a row are equal.
BRAID_DEVICE int64_t key_of(const float* scores, int expert) {
  const uint32_t bits = as_bits(scores[expert]);
  const int64_t magnitude = bits & 0x7FFFFFFFU;
  const int64_t order = magnitude > 0x7F800000 ? -INT32_MAX
                        : bits >> 31U != 0     ? -magnitude
                                               : magnitude;
  return order * (int64_t{1} << 32) - expert;
}

// A warp takes a row, and finds its k highest keys one after another. The cache serves the row.
__global__ void __launch_bounds__(kThreads) top_k_kernel(const __grid_constant__ TopKArgs args) {
  const int64_t row = block_index() * kWarps + warp_index();
  if (row >= args.rows) return;
  const float* scores = args.scores + row * args.experts;
  int64_t last = INT64_MAX;
  for (int i = 0; i < args.k; ++i) {
    int64_t highest = INT64_MIN;
    for (int expert = lane_index(); expert < args.experts; expert += kWarpSize) {
      const int64_t key = key_of(scores, expert);
      if (key < last && key > highest) highest = key;
    }
    BRAID_UNROLL
    for (int mask = kWarpSize / 2; mask > 0; mask /= 2) {
      const int64_t other = shuffle_xor(highest, mask);
      if (other > highest) highest = other;
    }
    last = highest;
  }
  for (int expert = lane_index(); expert < args.experts; expert += kWarpSize)
    args.chosen[row * args.experts + expert] = key_of(scores, expert) >= last ? 1.0F : 0.0F;
}

struct ListRoutedArgs {
  const float* weights;
  int32_t* lists;
  int32_t* counts;
  int64_t rows, experts, list_length;
};

// A block takes a group, and a thread a row at a time. Blocks of neighbouring groups share the
// sectors that they read through the L2 cache.
__global__ void __launch_bounds__(kThreads)
    list_routed_kernel(const __grid_constant__ ListRoutedArgs args) {
  const int64_t group = block_index();
  const int64_t least = args.experts / block_count(), larger = args.experts % block_count();
  const int64_t first = group * least + (group < larger ? group : larger);
  const int64_t end = first + least + (group < larger ? 1 : 0);
  int* of_warps = shared<int>();
  int count = 0;
  for (int64_t row = thread_index(); row - thread_index() < args.rows; row += kThreads) {
    bool is_routed = false;
    for (int64_t expert = first; expert < end && row < args.rows; ++expert)
      is_routed |= args.weights[row * args.experts + expert] != 0;
    const uint32_t routed = ballot(is_routed);
    if (lane_index() == 0) of_warps[warp_index()] = count_bits(routed);
    sync_block();
    int place = count + count_bits(routed & ((1U << lane_index()) - 1));
    BRAID_UNROLL
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp < warp_index()) place += of_warps[warp];
      count += of_warps[warp];
    }
    if (is_routed) args.lists[group * args.list_length + place] = static_cast<int32_t>(row);
    sync_block();
  }
  if (thread_index() == 0) args.counts[group] = count;
}

/// Rows move between a packed matrix, in which they follow the list, and a whole one.
template <class From, class To>
struct MoveRowsArgs {
  const From* from;
  const int32_t* rows;
  To* to;
  int64_t listed, packed_width, whole_width, first_column, columns;
  /// For a gather, all the packed matrix. For a scatter, [listed, columns].
  Elements<kCommonVectorSize<From, To>, 1> elements;

  BRAID_DEVICE int64_t in_whole(int64_t row, int64_t column) const {
    return (rows == nullptr ? row : rows[row]) * whole_width + first_column + column;
  }
};

template <class From, class To>
__global__ void __launch_bounds__(kElementThreads)
    gather_rows_kernel(const __grid_constant__ MoveRowsArgs<From, To> args) {
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    const int64_t row = first / args.packed_width, column = first % args.packed_width;
    float values[kCount] = {};
    if (row < args.listed && column < args.columns)
      load(values, args.from + args.in_whole(row, column));
    store(args.to + first, values);
  });
}

template <class From, class To>
__global__ void __launch_bounds__(kElementThreads)
    scatter_add_rows_kernel(const __grid_constant__ MoveRowsArgs<From, To> args) {
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    const int64_t row = first / args.columns, column = first % args.columns;
    To* to = args.to + args.in_whole(row, column);
    float sums[kCount];
    load(sums, to);
    add_from(sums, args.from + row * args.packed_width + column);
    store(to, sums);
  });
}

template <bool kGathers>
void move_rows(const View& from, const View& rows, Range columns, const View& to) {
  const int64_t listed = rows ? rows.rows : (kGathers ? to : from).rows;
  const int64_t size = kGathers ? to.size() : listed * columns.size();
  if (size == 0) return;
  with_type(from.dtype, [&]<class From>(From) {
    with_type(to.dtype, [&]<class To>(To) {
      const bool is_aligned =
          starts_are_aligned({from, to}) &&
          (from.columns | to.columns | columns.begin | columns.end) % kCommonVectorSize<From, To> ==
              0;
      KernelCall call(kGathers ? "gather_rows" : "scatter_add_rows");
      launch_elements(call,
                      kGathers ? gather_rows_kernel<From, To> : scatter_add_rows_kernel<From, To>,
                      {call.reads<From>(from),
                       call.reads<int32_t>(rows),
                       call.writes<To>(to),
                       listed,
                       (kGathers ? to : from).columns,
                       (kGathers ? from : to).columns,
                       columns.begin,
                       columns.size(),
                       {size, is_aligned}});
    });
  });
}

}  // namespace

void top_k(const View& scores, int64_t k, const View& chosen) {
  KernelCall call("top_k");
  call.launch(top_k_kernel, ceil_div(scores.rows, kWarps), kThreads, 0,
              TopKArgs{call.reads(scores), call.writes(chosen), scores.rows,
                       static_cast<int>(scores.columns), static_cast<int>(k)});
}

void list_routed(const View& weights, const View& lists, const View& counts) {
  KernelCall call("list_routed");
  call.launch(
      list_routed_kernel, lists.rows, kThreads, kWarps * sizeof(int),
      ListRoutedArgs{call.reads(weights), call.writes<int32_t>(lists), call.writes<int32_t>(counts),
                     weights.rows, weights.columns, lists.columns});
}

void gather_rows(const View& from, const View& rows, Range columns, const View& to) {
  move_rows<true>(from, rows, columns, to);
}

void scatter_add_rows(const View& from, const View& rows, Range columns, const View& to) {
  move_rows<false>(from, rows, columns, to);
}

void download(const View& from, std::span<int32_t> to) {
  GpuStream::current().download(from.address, std::as_writable_bytes(to));
}

}  // namespace braid::cuda
