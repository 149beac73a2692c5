#pragma once

#include "braid/backend/cuda/kernels/attention/sequences.h"
#include "braid/backend/cuda/kernels/kernel_call.h"
#include "braid/backend/cuda/kernels/vectors.h"
#include "braid/backend/cuda/tiling/attention.h"

// What FlashAttention's kernels on tensor cores (mma) and its plain kernels share: their operands,
// and the order of their blocks. A block owns one tile of queries or keys, and walks over tiles of
// the other kind.

namespace braid::cuda::attention {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

/// The warp's first row, if each has `rows`. The shuffle shows the compiler that all lanes agree,
/// so that it takes branches on the result as a whole warp, and keeps it in a uniform register.
BRAID_DEVICE int first_row_of_warp(int rows) { return shuffle(warp_index(), 0) * rows; }

/// One head of the tokens of a tile.
template <class T>
struct HeadRows {
  T* start;
  int stride;
  int count;
  int width;
};

struct Problem {
  Sequences sequences;
  int head_dim, value_dim;
  int heads;
  int kv_heads;
  int group;  ///< The query heads in a GQA group, which read one KV head.
  int query_stride, key_stride, value_stride, result_stride;
  float scale;  ///< Turns a dot product into a score.

  /// A tile's rows in q or its gradient. The next three are for k, v and y.
  template <class T>
  BRAID_DEVICE HeadRows<T> query_rows(T* matrix, const TokenTile& queries, int head) const {
    return rows(matrix, query_stride, head_dim, queries, head);
  }
  template <class T>
  BRAID_DEVICE HeadRows<T> key_rows(T* matrix, const TokenTile& keys, int kv_head) const {
    return rows(matrix, key_stride, head_dim, keys, kv_head);
  }
  template <class T>
  BRAID_DEVICE HeadRows<T> value_rows(T* matrix, const TokenTile& keys, int kv_head) const {
    return rows(matrix, value_stride, value_dim, keys, kv_head);
  }
  template <class T>
  BRAID_DEVICE HeadRows<T> result_rows(T* matrix, const TokenTile& queries, int head) const {
    return rows(matrix, result_stride, value_dim, queries, head);
  }

  template <class T>
  static BRAID_DEVICE HeadRows<T> rows(T* matrix, int stride, int width, const TokenTile& tile,
                                       int head) {
    const int channel = head * width;
    return {matrix + (int64_t{tile.row} * stride + channel), stride, tile.count, width};
  }
};

struct ForwardPass {
  Problem problem;
  kernels::AttentionShape shape;
  Qkv in;
  View positions, y, logsumexp;
};

struct BackwardPass {
  Problem problem;
  kernels::AttentionShape shape;
  Qkv in;
  View positions, dy, summaries;
  int splits;
  Qkv gradients;  ///< dk and dv hold one GQA split after another.
};

/// The mma kernels take bf16 in aligned rows, and head sizes that are multiples of 8 up to these.
constexpr int kWidestMmaKey = 192;
constexpr int kWidestMmaValue = 128;
void flash_mma_forward(const ForwardPass& pass);
void flash_mma_backward(const BackwardPass& pass);

void flash_plain_forward(const ForwardPass& pass);
void flash_plain_backward(const BackwardPass& pass);

/// A block's work. A slot is one of the things to do for every tile, such as a head.
struct BlockTask {
  int sequence;
  int slot;
  int tile;
};

/// The order of blocks. The heaviest tiles should start first, so that the grid ends evenly, and
/// the tiles of one head should run together, so that they find their operands in L2. So the slots
/// of all sequences are cut into bands, and each band runs from its heaviest tiles to its lightest.
class BlockOrder {
 public:
  BlockOrder(const Sequences& sequences, int slots, int tiles)
      : slots_(slots),
        tiles_(tiles),
        all_slots_(int64_t{sequences.count()} * slots),
        band_(static_cast<int>(ceil_div(kBlocksInBand, tiles))) {}

  int64_t blocks() const { return all_slots_ * tiles_; }

  /// Counting from the grid's end makes the last band a whole one.
  BRAID_DEVICE BlockTask task() const {
    const auto index = static_cast<int>(block_count() - 1 - block_index());
    const int first = index / (band_ * tiles_) * band_;
    const int size = std::min(band_, static_cast<int>(all_slots_) - first);
    const int in_band = index - first * tiles_;
    const int slot = first + in_band % size;
    return {slot / slots_, slot % slots_, in_band / size};
  }

 private:
  /// About twice what a large GPU runs at once.
  static constexpr int kBlocksInBand = 512;

  int slots_;
  int tiles_;
  int64_t all_slots_;
  int band_;
};

template <class T>
struct ForwardArgs {
  Problem problem;
  BlockOrder order;
  Reach reach;
  const T *q, *k, *v;
  T* y;
  float* logsumexp;

  ForwardArgs(KernelCall& call, const ForwardPass& pass, const BlockOrder& blocks)
      : problem(pass.problem),
        order(blocks),
        reach(pass.shape, call.reads<int32_t>(pass.positions)),
        q(call.reads<T>(pass.in.q)),
        k(call.reads<T>(pass.in.k)),
        v(call.reads<T>(pass.in.v)),
        y(call.writes<T>(pass.y)),
        logsumexp(call.writes(pass.logsumexp)) {}

  BRAID_DEVICE void store_logsumexp(const TokenTile& queries, int head, int query,
                                    float value) const {
    if (query < queries.count)
      logsumexp[int64_t{queries.row + query} * problem.heads + head] = value;
  }
};

/// The query heads whose gradients a block adds up for one KV head.
struct GqaSplit {
  int kv_head;
  int first_head, end_head;
  int first_row;  ///< The first row of the split's dk and dv.
};

struct alignas(8) QuerySummary {
  float log2sumexp = 0;
  float dot = 0;
};

/// All the words of a summary, as they lie in memory.
struct StoredSummary {
  QuerySummary summary;
  int reach;
};
static_assert(sizeof(StoredSummary) == kQuerySummarySize * sizeof(float));

template <class T>
struct BackwardArgs {
  Problem problem;
  BlockOrder order;
  Reach reach;
  const T *q, *k, *v, *dy;
  const float* summaries;
  int tokens, all_tokens;
  int splits;
  T *dq, *dk, *dv;

  BackwardArgs(KernelCall& call, const BackwardPass& pass, const BlockOrder& blocks)
      : problem(pass.problem),
        order(blocks),
        reach(pass.shape, call.reads<int32_t>(pass.positions)),
        q(call.reads<T>(pass.in.q)),
        k(call.reads<T>(pass.in.k)),
        v(call.reads<T>(pass.in.v)),
        dy(call.reads<T>(pass.dy)),
        summaries(call.reads(pass.summaries)),
        tokens(static_cast<int>(pass.in.q.rows)),
        all_tokens(static_cast<int>(pass.in.k.rows)),
        splits(pass.splits),
        dq(call.writes<T>(pass.gradients.q)),
        dk(call.writes<T>(pass.gradients.k)),
        dv(call.writes<T>(pass.gradients.v)) {}

  BRAID_DEVICE const float* summaries_of(const TokenTile& queries, int head) const {
    return summaries + (int64_t{head} * tokens + queries.row) * kQuerySummarySize;
  }
  /// A padding query has a summary of zeros, like its q and dy, so it adds nothing to a gradient.
  BRAID_DEVICE QuerySummary summary(const TokenTile& queries, int head, int query) const {
    if (query >= queries.count) return {};
    const uint4 bits = load16(summaries_of(queries, head) + query * kQuerySummarySize);
    return {as_float(bits.x), as_float(bits.y)};
  }

  /// The split of a slot, which is below `kv_heads * splits`.
  BRAID_DEVICE GqaSplit split(int slot) const {
    const int index = slot % splits;
    return {slot / splits, slot * problem.group / splits, (slot + 1) * problem.group / splits,
            index * all_tokens};
  }
};

/// Launches a kernel with a block for each of `tiles` tiles in each of `slots` slots of a sequence.
template <class Args, class Pass>
void launch_tiles(const char* name, void (*kernel)(Args), const Pass& pass, int slots, int tiles,
                  int shared_bytes) {
  const BlockOrder order(pass.problem.sequences, slots, tiles);
  KernelCall call(name);
  call.launch(kernel, order.blocks(), kThreads, shared_bytes, Args(call, pass, order));
}

}  // namespace braid::cuda::attention
