// RMSNorm. A block takes whole rows, and a thread the same channels in each: vectors t and
// t + threads. Aligned rows of up to 16 KiB stay in registers between their sums and their results,
// so they are read once. Other rows are read a second time, from the cache.
//
// Forward, a block has one row. Backward, there are only as many blocks as a GPU holds at once, so
// that their partial sums of d_norm_weight are few. Each keeps its sum in registers, and has the
// next two rows on their way into shared memory while it works on one. A last kernel adds the
// partial sums.
//
// With r = 1 / rms(x) and w = norm_weight * dy: dx = r w - r^3 mean(w x) x.

#include "braid/backend/cuda/tiling/rms_norm.h"

#include "braid/backend/cuda/kernels/elements.h"
#include "braid/backend/cuda/kernels/kernels.h"

namespace braid::cuda {
namespace {

constexpr int kHeld = RmsNormTiling::kHeldVectors;
constexpr int kMostThreads = RmsNormTiling::kMostThreads;
constexpr int kMostWarps = kMostThreads / kWarpSize;
constexpr int kStages = 2;
/// Two sums of each warp, for an even row and an odd one. So a row needs only one barrier.
constexpr int kScratchFloats = 2 * 2 * kMostWarps;

struct Rows {
  int64_t count, columns;
  int threads;
  float eps;

  /// The first column of the thread's vector number `vector`.
  template <int kCount>
  BRAID_DEVICE int64_t column(int vector) const {
    return int64_t{vector * threads + thread_index()} * kCount;
  }
  /// Calls `body` with the first column of each of the thread's vectors, from number `vector` on.
  template <int kCount, class Body>
  BRAID_DEVICE void for_columns(int vector, const Body& body) const {
    for (int64_t at = column<kCount>(vector); at < columns; at += int64_t{threads} * kCount)
      body(at);
  }
  BRAID_DEVICE int64_t first_of(int64_t block) const { return count * block / block_count(); }
  BRAID_DEVICE float mean(float sum) const { return sum / static_cast<float>(columns); }
  BRAID_DEVICE float inverse_rms(float squares) const { return fast_rsqrt(mean(squares) + eps); }

  /// Replaces each of the sums by the whole block's.
  template <int kSums>
  BRAID_DEVICE void add_up(float (&sums)[kSums], int64_t row) const {
    float* scratch = shared<float>() + row % 2 * kSums * kMostWarps;
    BRAID_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const float sum = warp_sum(sums[i]);
      if (lane_index() == 0) scratch[i * kMostWarps + warp_index()] = sum;
    }
    sync_block();
    const int warp = lane_index() % kMostWarps;
    BRAID_UNROLL
    for (int i = 0; i < kSums; ++i)
      sums[i] =
          warp_sum<kMostWarps>(warp * kWarpSize < threads ? scratch[i * kMostWarps + warp] : 0);
  }
};

template <class T>
struct ForwardArgs {
  const T* x;
  const float* norm_weight;
  T* y;
  Rows rows;
};

template <class T, int kCount>
__global__ void __launch_bounds__(kMostThreads)
    rms_norm_forward_kernel(const __grid_constant__ ForwardArgs<T> args) {
  const Rows& rows = args.rows;
  const T* x = args.x + block_index() * rows.columns;
  T* y = args.y + block_index() * rows.columns;
  float held[kHeld][kCount] = {};
  BRAID_UNROLL
  for (int v = 0; v < kHeld; ++v) {
    if (rows.column<kCount>(v) < rows.columns) load(held[v], x + rows.column<kCount>(v));
  }
  float squares[1] = {};
  const auto add_squares = [&](const float(&values)[kCount]) {
    BRAID_UNROLL
    for (const float value : values) squares[0] = fmaf(value, value, squares[0]);
  };
  BRAID_UNROLL
  for (const auto& values : held) add_squares(values);
  rows.for_columns<kCount>(kHeld, [&](int64_t column) {
    float values[kCount];
    load(values, x + column);
    add_squares(values);
  });
  rows.add_up(squares, 0);

  const float r = rows.inverse_rms(squares[0]);
  const auto finish = [&](float(&values)[kCount], int64_t column) {
    float norm_weights[kCount];
    load(norm_weights, args.norm_weight + column);
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = values[i] * r * norm_weights[i];
    store(y + column, values);
  };
  BRAID_UNROLL
  for (int v = 0; v < kHeld; ++v) {
    if (rows.column<kCount>(v) < rows.columns) finish(held[v], rows.column<kCount>(v));
  }
  rows.for_columns<kCount>(kHeld, [&](int64_t column) {
    float values[kCount];
    load(values, x + column);
    finish(values, column);
  });
}

template <class T>
struct BackwardArgs {
  const T *x, *dy;
  const float* norm_weight;
  T* dx;
  float* partials;
  bool accumulates;
  Rows rows;

  /// The rows that a stage has: x, dy, and perhaps dx.
  constexpr int staged_rows() const { return accumulates ? 3 : 2; }
};

/// Some channels of one row, and of the norm weight.
template <int kCount>
struct Channels {
  float x[kCount] = {}, dy[kCount] = {}, norm_weight[kCount] = {}, d_norm_weight[kCount] = {};

  /// Adds to the row's sums of x^2 and of w x.
  BRAID_DEVICE void add_to(float (&sums)[2]) const {
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sums[0] = fmaf(x[i], x[i], sums[0]);
      sums[1] = fmaf(dy[i] * norm_weight[i], x[i], sums[1]);
    }
  }

  /// Adds to d_norm_weight, and stores dx, plus what is at `old` if `accumulates`.
  template <class T>
  BRAID_DEVICE void finish(float r, float pull, bool accumulates, const T* old, T* to) {
    float dx[kCount];
    BRAID_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float d = dy[i] * r;
      d_norm_weight[i] = fmaf(d, x[i], d_norm_weight[i]);
      dx[i] = fmaf(-pull, x[i], d * norm_weight[i]);
    }
    if (accumulates) add_from(dx, old);
    store(to, dx);
  }
};

/// A thread reads only what it has copied itself, so the stages need no barrier.
template <class T>
__global__ void __launch_bounds__(kMostThreads)
    rms_norm_backward_kernel(const __grid_constant__ BackwardArgs<T> args) {
  constexpr int kCount = kVectorSize<T>;
  const Rows& rows = args.rows;
  const auto columns = static_cast<int>(rows.columns);
  const int64_t begin = rows.first_of(block_index()), end = rows.first_of(block_index() + 1);
  Channels<kCount> held[kHeld];
  const auto for_held = [&](const auto& body) {
    BRAID_UNROLL
    for (int v = 0; v < kHeld; ++v) {
      const auto column = static_cast<int>(rows.column<kCount>(v));
      if (column < columns) body(held[v], column);
    }
  };
  const auto staged = [&](int64_t row, int operand) {
    const int place = static_cast<int>(row % kStages) * args.staged_rows() + operand;
    return reinterpret_cast<T*>(shared<float>() + kScratchFloats) + int64_t{place} * columns;
  };
  const auto fetch = [&](int64_t row) {
    for_held([&](Channels<kCount>&, int column) {
      if (row >= end) return;
      const int64_t at = row * columns + column;
      copy16_async(staged(row, 0) + column, args.x + at);
      copy16_async(staged(row, 1) + column, args.dy + at);
      if (args.accumulates) copy16_async(staged(row, 2) + column, args.dx + at);
    });
    commit_copies();
  };

  for (int stage = 0; stage < kStages; ++stage) fetch(begin + stage);
  for_held(
      [&](Channels<kCount>& own, int column) { load(own.norm_weight, args.norm_weight + column); });
  for (int64_t row = begin; row < end; ++row) {
    await_copies<kStages - 1>();
    float sums[2] = {};
    for_held([&](Channels<kCount>& own, int column) {
      load(own.x, staged(row, 0) + column);
      load(own.dy, staged(row, 1) + column);
      own.add_to(sums);
    });
    rows.add_up(sums, row);
    const float r = rows.inverse_rms(sums[0]), pull = r * r * r * rows.mean(sums[1]);
    for_held([&](Channels<kCount>& own, int column) {
      own.finish(r, pull, args.accumulates, staged(row, args.staged_rows() - 1) + column,
                 args.dx + row * columns + column);
    });
    fetch(row + kStages);
  }
  for_held([&](Channels<kCount>& own, int column) {
    store(args.partials + block_index() * columns + column, own.d_norm_weight);
  });
}

/// The kernel for rows that are too wide or not aligned. Its partial sum stays in global memory.
template <class T, int kCount>
__global__ void __launch_bounds__(kMostThreads)
    rms_norm_backward_rereading_kernel(const __grid_constant__ BackwardArgs<T> args) {
  const Rows& rows = args.rows;
  const int64_t begin = rows.first_of(block_index()), end = rows.first_of(block_index() + 1);
  float* partial = args.partials + block_index() * rows.columns;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t start = row * rows.columns;
    const auto read = [&](int64_t column) {
      Channels<kCount> own;
      load(own.x, args.x + start + column);
      load(own.dy, args.dy + start + column);
      load(own.norm_weight, args.norm_weight + column);
      return own;
    };
    float sums[2] = {};
    rows.for_columns<kCount>(0, [&](int64_t column) { read(column).add_to(sums); });
    rows.add_up(sums, row);
    const float r = rows.inverse_rms(sums[0]), pull = r * r * r * rows.mean(sums[1]);
    rows.for_columns<kCount>(0, [&](int64_t column) {
      Channels<kCount> own = read(column);
      if (row > begin) load(own.d_norm_weight, partial + column);
      T* dx = args.dx + start + column;
      own.finish(r, pull, args.accumulates, dx, dx);
      store(partial + column, own.d_norm_weight);
    });
  }
}

/// A block adds up one sector of channels, with its threads spread over the partial sums.
constexpr int kNormWeightColumns = 8;
constexpr int kNormWeightThreads = 256;

struct NormWeightArgs {
  const float* partials;
  float* d_norm_weight;
  int64_t count, columns;
};

__global__ void __launch_bounds__(kNormWeightThreads)
    rms_norm_weight_kernel(const __grid_constant__ NormWeightArgs args) {
  const int64_t column = block_index() * kNormWeightColumns + thread_index() % kNormWeightColumns;
  const int64_t count = column < args.columns ? args.count : 0;
  float sum = 0;
  for (int64_t i = thread_index() / kNormWeightColumns; i < count;
       i += kNormWeightThreads / kNormWeightColumns)
    sum += args.partials[i * args.columns + column];
  auto* scratch = shared<float>();
  scratch[thread_index()] = sum;
  sync_block();
  if (thread_index() >= kNormWeightColumns || column >= args.columns) return;
  for (int i = kNormWeightColumns; i < kNormWeightThreads; i += kNormWeightColumns)
    sum += scratch[thread_index() + i];
  args.d_norm_weight[column] = sum;
}

void backward_into_partials(const View& x, const View& norm_weight, float eps, const View& dy,
                            const View& dx, Write dx_write, const View& partials) {
  const RmsNormTiling tiling(x);
  const bool is_aligned =
      rows_are_aligned({x, dy, dx, partials}) && starts_are_aligned({norm_weight});
  const bool is_staged = is_aligned && tiling.holds_rows;
  with_type(x.dtype, [&]<class T>(T) {
    KernelCall call(is_staged ? "rms_norm_backward" : "rms_norm_backward_rereading");
    const BackwardArgs<T> args{call.reads<T>(x),
                               call.reads<T>(dy),
                               call.reads(norm_weight),
                               call.writes<T>(dx),
                               call.writes(partials),
                               dx_write == Write::Accumulate,
                               {x.rows, x.columns, tiling.threads, eps}};
    const auto rereading = is_aligned ? rms_norm_backward_rereading_kernel<T, kVectorSize<T>>
                                      : rms_norm_backward_rereading_kernel<T, 1>;
    const int64_t staged = is_staged ? x.columns * args.staged_rows() * kStages : 0;
    call.launch(is_staged ? rms_norm_backward_kernel<T> : rereading, partials.rows, tiling.threads,
                kScratchFloats * sizeof(float) + staged * sizeof(T), args);
  });
}

}  // namespace

void rms_norm_forward(const View& x, const View& norm_weight, float eps, const View& y) {
  if (x.size() == 0) return;
  const int threads = RmsNormTiling(x).threads;
  const bool is_aligned = rows_are_aligned({x, y}) && starts_are_aligned({norm_weight});
  with_type(x.dtype, [&]<class T>(T) {
    KernelCall call("rms_norm_forward");
    call.launch(
        is_aligned ? rms_norm_forward_kernel<T, kVectorSize<T>> : rms_norm_forward_kernel<T, 1>,
        x.rows, threads, kScratchFloats * sizeof(float),
        ForwardArgs<T>{call.reads<T>(x),
                       call.reads(norm_weight),
                       call.writes<T>(y),
                       {x.rows, x.columns, threads, eps}});
  });
}

void rms_norm_backward(const View& x, const View& norm_weight, float eps, const View& dy,
                       const View& dx, Write dx_write, const View& d_norm_weight,
                       Address workspace) {
  if (x.size() == 0) return fill(d_norm_weight, 0);
  launch_tuned(rms_norm_backward_tilings(x), [&](int64_t blocks) {
    const View partials{workspace, DType::F32, blocks, x.columns};
    backward_into_partials(x, norm_weight, eps, dy, dx, dx_write, partials);
    KernelCall call("rms_norm_weight");
    call.launch(
        rms_norm_weight_kernel, ceil_div(x.columns, kNormWeightColumns), kNormWeightThreads,
        kNormWeightThreads * sizeof(float),
        NormWeightArgs{call.reads(partials), call.writes(d_norm_weight), blocks, x.columns});
  });
}

}  // namespace braid::cuda
