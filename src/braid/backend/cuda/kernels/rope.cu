// RoPE. A thread rotates two vectors that hold whole pairs of channels, so it may write where it
// has read. All heads of a token read one row of the table, which the cache serves.

#include "braid/backend/cuda/kernels/elements.h"
#include "braid/backend/cuda/kernels/kernels.h"

namespace braid::cuda {
namespace {

/// Some of the table's pairs of channels, whose rates come from the host.
struct TableArgs {
  static constexpr int64_t kMostPairs = 128;

  float* table;
  double amplitude;
  int64_t half, first_pair, pairs;
  Elements<1, 1> elements;  ///< The angles: [positions, pairs].
  double rates[kMostPairs];
};

// Angles are in f64: an f32 angle is off by a thousandth of a radian at position 16,000.
__global__ void __launch_bounds__(kElementThreads)
    rope_table_kernel(const __grid_constant__ TableArgs args) {
  args.elements.for_each([&](Count<1>, int64_t i) {
    const int64_t position = i / args.pairs, pair = i % args.pairs;
    const double angle = static_cast<double>(position) * args.rates[pair];
    float* cosine = args.table + 2 * position * args.half + args.first_pair + pair;
    cosine[0] = static_cast<float>(args.amplitude * cos(angle));
    cosine[args.half] = static_cast<float>(args.amplitude * sin(angle));
  });
}

/// The two chunks of each sequence that a ContextShard has.
struct Places {
  int64_t tokens, early_tokens;
  int64_t early_shift, late_shift;  ///< A token's place in the sequence less that in the shard.

  explicit Places(const std::array<Range, 2>& chunks)
      : tokens(chunks[0].size() + chunks[1].size()),
        early_tokens(chunks[0].size()),
        early_shift(chunks[0].begin),
        late_shift(chunks[1].begin - early_tokens) {}

  BRAID_DEVICE int64_t of_row(int64_t row) const {
    const int64_t token = row % tokens;
    return token + (token < early_tokens ? early_shift : late_shift);
  }
};

template <class T>
struct ApplyRopeArgs {
  const T* x;
  const float* table;
  const int32_t* positions;  ///< May be null.
  T* y;
  float sign;
  bool is_interleaved;
  int64_t kept, half, heads;  ///< The first `kept` channels of a head do not rotate.
  Places places;
  Elements<kVectorSize<T>, 1> elements;  ///< [tokens, heads, the kept channels and then the pairs]
};

BRAID_DEVICE void rotate(float& a, float& b, float cosine, float sine) {
  const float rotated = fmaf(-b, sine, a * cosine);
  b = fmaf(a, sine, b * cosine);
  a = rotated;
}

template <class T>
__global__ void __launch_bounds__(kElementThreads)
    apply_rope_kernel(const __grid_constant__ ApplyRopeArgs<T> args) {
  args.elements.for_each([&]<int kCount>(Count<kCount>, int64_t first) {
    const int64_t head = first / (args.kept + args.half);
    const int64_t pair = first % (args.kept + args.half) - args.kept;
    const int64_t rotated = head * (args.kept + 2 * args.half) + args.kept;
    float a[kCount], b[kCount];
    if (pair < 0) {
      if (args.x == args.y) return;
      load(a, args.x + rotated + pair);
      store(args.y + rotated + pair, a);
      return;
    }
    const int64_t at = rotated + (args.is_interleaved ? 2 * pair : pair);
    const int64_t apart = args.is_interleaved ? kCount : args.half;
    const int64_t row = head / args.heads;
    const int64_t position =
        args.positions != nullptr ? args.positions[row] : args.places.of_row(row);
    const float* angles = args.table + 2 * position * args.half + pair;
    float cosines[kCount], sines[kCount];
    load(a, args.x + at);
    load(b, args.x + at + apart);
    load(cosines, angles);
    load(sines, angles + args.half);
    if (args.is_interleaved) {
      BRAID_UNROLL
      for (int i = 0; i < kCount; ++i) {
        rotate((2 * i < kCount ? a : b)[2 * i % kCount],
               (2 * i + 1 < kCount ? a : b)[(2 * i + 1) % kCount], cosines[i],
               sines[i] * args.sign);
      }
    } else {
      BRAID_UNROLL
      for (int i = 0; i < kCount; ++i) rotate(a[i], b[i], cosines[i], sines[i] * args.sign);
    }
    store(args.y + at, a);
    store(args.y + at + apart, b);
  });
}

}  // namespace

void rope_table(const Rope& rope, const View& table) {
  const int64_t half = table.columns / 2;
  for_blocks({0, half}, TableArgs::kMostPairs, [&](Range pairs) {
    KernelCall call("rope_table");
    TableArgs args{call.writes(table),
                   rope.amplitude(),
                   half,
                   pairs.begin,
                   pairs.size(),
                   {table.rows * pairs.size(), true},
                   {}};
    for (int64_t i = 0; i < pairs.size(); ++i) args.rates[i] = rope.rate(pairs.begin + i, half);
    launch_elements(call, rope_table_kernel, args);
  });
}

void apply_rope(const Rotation& rotation, const View& x, const View& table, const View& positions,
                const View& y) {
  if (x.size() == 0) return;
  with_type(x.dtype, [&]<class T>(T) {
    const int64_t half = table.columns / 2;
    const int64_t width = rotation.layout.head_width(table.columns), kept = width - table.columns;
    const bool is_aligned =
        starts_are_aligned({x, table, y}) && (kept | half) % kVectorSize<T> == 0;
    KernelCall call("apply_rope");
    launch_elements(call, apply_rope_kernel<T>,
                    {call.reads<T>(x),
                     call.reads(table),
                     call.reads<int32_t>(positions),
                     call.writes<T>(y),
                     rotation.direction == RopeDirection::Forward ? 1.0F : -1.0F,
                     rotation.layout.is_interleaved,
                     kept,
                     half,
                     x.columns / width,
                     Places(rotation.part.positions(table.rows)),
                     {x.size() / width * (kept + half), is_aligned}});
  });
}

}  // namespace braid::cuda
