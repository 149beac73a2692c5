// FlashAttention's backward pass on the tensor cores.
//
// With P the attention weights and dS = P * (dy v' - rowsum(dy * y)): dq = dS k, dk = dS' q and dv
// = P' dy. One kernel owns queries and sums dq over the keys; another owns keys and sums dk and dv
// over the queries. Both compute P and dS, which makes seven matmuls where five would do, but no
// two blocks add to one element, and so the bits never vary. Each kernel keeps its own tile in
// shared memory, and fetches the next tile of the other kind while it works on the present one.

#include "braid/backend/cuda/kernels/attention/mma_tiles.h"
#include "braid/backend/cuda/kernels/attention/online_softmax.h"

namespace braid::cuda::attention {
namespace {

/// A block owns `kOwned` tokens, and visits `kVisited` at a time. Its sums, P and dS together take
/// at most 192 registers of each thread.
template <int kWidth, int kStripCount, int kVisitedCount>
struct Tiling {
  static constexpr int kStrips = kStripCount;
  static constexpr int kWarpOwned = kStrips * kStrip;
  static constexpr int kOwned = kWarps * kWarpOwned;
  static constexpr int kVisited = kVisitedCount;
  /// Two operands of the owned tokens, and two stages of two operands of the visited ones.
  static constexpr int kTileBytes = (2 * kOwned + 4 * kVisited) * SharedTile<kWidth>::kRowBytes;
};

template <int kWidth>
using QueryTiling = Tiling<kWidth, 2, kWidth <= 64 ? 64 : 32>;
template <int kWidth>
using KeyTiling = Tiling<kWidth, kWidth <= 64 ? 2 : 1, kWidth <= 64 ? 32 : 64>;

/// Two blocks on a multiprocessor give each thread all the registers that it may have. Left to
/// itself, the compiler spills to fit a third block.
[[maybe_unused]] constexpr int kResidentBlocks = 2;
constexpr int kSummaryBytes = sizeof(StoredSummary);

template <int kWidth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attention_dq_kernel(const __grid_constant__ BackwardArgs<Bf16> args) {
  using Tiles = QueryTiling<kWidth>;
  constexpr int kKeys = Tiles::kVisited;
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const BlockTask task = args.order.task();
  const TokenTile queries = sequences.query_tile(task.sequence, task.tile, Tiles::kOwned);
  if (queries.empty()) return;
  const int first_own = first_row_of_warp(Tiles::kWarpOwned);
  const TokenTile own = queries.slice(first_own, Tiles::kWarpOwned);
  const int head = task.slot;
  const int kv_head = head / problem.group;

  const SharedTile<kWidth> q(shared<char>());
  const SharedTile<kWidth> dy = q.from(Tiles::kOwned);
  const auto k_in = [&](int stage) { return dy.from(Tiles::kOwned + 2 * kKeys * stage); };
  const auto fetch = [&](const TokenTile& tile, int stage) {
    k_in(stage).template fetch<kKeys>(problem.key_rows(args.k, tile, kv_head));
    k_in(stage).from(kKeys).template fetch<kKeys>(problem.key_rows(args.v, tile, kv_head));
    commit_copies();
  };

  TokenTile keys = sequences.keys_seen_by(queries, args.reach.first_key(queries, 0), kKeys);
  q.template fetch<Tiles::kOwned>(problem.query_rows(args.q, queries, head));
  dy.template fetch<Tiles::kOwned>(problem.query_rows(args.dy, queries, head));
  fetch(keys, 0);
  const SharedFirstKeys<Tiles::kOwned> first_keys(Tiles::kTileBytes, args.reach, queries,
                                                  first_own);

  Fragments<Tiles::kStrips, kWidth> dq;
  QuerySummary summaries[2 * Tiles::kStrips];
  BRAID_UNROLL
  for (int i = 0; i < 2 * Tiles::kStrips; ++i) summaries[i] = args.summary(own, head, dq.row(i));

  for (int stage = 0; !keys.empty(); stage ^= 1) {
    await_copies<0>();
    sync_block();
    const TokenTile next = sequences.keys_seen_by(queries, keys.end(), kKeys);
    if (!next.empty()) fetch(next, stage ^ 1);
    if (const Horizon horizon = first_keys.horizon(); sees_any(own, horizon, keys)) {
      Fragments<Tiles::kStrips, kKeys> dots;
      Fragments<Tiles::kStrips, kKeys> d_scores;
      add_dot_products(dots, q.from(first_own), k_in(stage));
      mask(dots, own, keys, horizon, first_keys);
      add_dot_products(d_scores, dy.from(first_own), k_in(stage).from(kKeys));
      for_elements(dots, [&](int i, int j) {
        d_scores(i, j) = weight_of(dots(i, j), problem.scale, summaries[i]) *
                         (d_scores(i, j) - summaries[i].dot);
      });
      add_weighted_rows(dq, d_scores, k_in(stage));
    }
    keys = next;
  }

  if (own.empty()) return;
  multiply(dq, problem.scale);
  store_rows(problem.query_rows(args.dq, own, head), dq, q.from(first_own));
}

template <int kWidth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    attention_dkv_kernel(const __grid_constant__ BackwardArgs<Bf16> args) {
  using Tiles = KeyTiling<kWidth>;
  constexpr int kQueries = Tiles::kVisited;
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const BlockTask task = args.order.task();
  const TokenTile keys = sequences.key_tile(task.sequence, task.tile, Tiles::kOwned);
  if (keys.empty()) return;
  const int first_own = first_row_of_warp(Tiles::kWarpOwned);
  TokenTile own = keys.slice(first_own, Tiles::kWarpOwned);
  const GqaSplit split = args.split(task.slot);

  const SharedTile<kWidth> k(shared<char>());
  const SharedTile<kWidth> v = k.from(Tiles::kOwned);
  const auto q_in = [&](int stage) { return v.from(Tiles::kOwned + 2 * kQueries * stage); };
  const auto summary_in = [&](int stage, int query) {
    return reinterpret_cast<StoredSummary*>(shared<char>() + Tiles::kTileBytes +
                                            (stage * kQueries + query) * kSummaryBytes);
  };
  const auto fetch = [&](const TokenTile& tile, int head, int stage) {
    q_in(stage).template fetch<kQueries>(problem.query_rows(args.q, tile, head));
    q_in(stage).from(kQueries).template fetch<kQueries>(problem.query_rows(args.dy, tile, head));
    if (const int query = thread_index(); query < kQueries) {
      const bool exists = query < tile.count;
      copy16_async(summary_in(stage, query),
                   args.summaries_of(tile, head) + (exists ? query * kQuerySummarySize : 0),
                   exists);
    }
    commit_copies();
  };

  int head = split.first_head;
  TokenTile queries = sequences.queries_seeing(keys, args.reach, 0, kQueries);
  if (!queries.empty()) {
    k.template fetch<Tiles::kOwned>(problem.key_rows(args.k, keys, split.kv_head));
    v.template fetch<Tiles::kOwned>(problem.key_rows(args.v, keys, split.kv_head));
    fetch(queries, head, 0);
  }

  Fragments<Tiles::kStrips, kWidth> dk;
  Fragments<Tiles::kStrips, kWidth> dv;
  for (int stage = 0; !queries.empty(); stage ^= 1) {
    await_copies<0>();
    sync_block();
    // The reaches come with the summaries, so the loop never waits for the positions.
    const auto first_key = [&](int query) {
      return queries.position + query - summary_in(stage, query)->reach;
    };
    const Horizon horizon(first_key(0), first_key(queries.count - 1));
    // All the GQA split's heads visit one tile of queries before the next tile begins.
    TokenTile next = queries;
    if (++head == split.end_head) {
      head = split.first_head;
      next = horizon.of_last < keys.end()
                 ? sequences.queries_from(keys.sequence, queries.end(), kQueries)
                 : TokenTile{};
    }
    if (!next.empty()) fetch(next, head, stage ^ 1);
    if (sees_any(queries, horizon, own)) {
      const SharedTile<kWidth> q = q_in(stage);
      const SharedTile<kWidth> dy = q.from(kQueries);
      Fragments<Tiles::kStrips, kQueries> weights;
      Fragments<Tiles::kStrips, kQueries> d_scores;
      add_dot_products(weights, k.from(first_own), q);
      mask_transposed(weights, queries, own, horizon, first_key);
      add_dot_products(d_scores, v.from(first_own), dy);
      for_elements(weights, [&](int i, int j) {
        const QuerySummary summary = summary_in(stage, weights.column(j))->summary;
        weights(i, j) = weight_of(weights(i, j), problem.scale, summary);
        d_scores(i, j) = weights(i, j) * (d_scores(i, j) - summary.dot);
      });
      add_weighted_rows(dv, weights, dy);
      add_weighted_rows(dk, d_scores, q);
    }
    queries = next;
  }

  if (own.empty()) return;
  own.row += split.first_row;
  multiply(dk, problem.scale);
  store_rows(problem.key_rows(args.dk, own, split.kv_head), dk, k.from(first_own));
  store_rows(problem.key_rows(args.dv, own, split.kv_head), dv, v.from(first_own));
}

}  // namespace

void flash_mma_backward(const BackwardPass& pass) {
  const Problem& problem = pass.problem;
  with_padded_width(problem.head_dim, [&]<int kWidth>(std::integral_constant<int, kWidth>) {
    using Queries = QueryTiling<kWidth>;
    using Keys = KeyTiling<kWidth>;
    constexpr int kQueriesBytes = Queries::kTileBytes + SharedFirstKeys<Queries::kOwned>::kBytes;
    constexpr int kKeysBytes = Keys::kTileBytes + 2 * Keys::kVisited * kSummaryBytes;
    static_assert(std::max(kQueriesBytes, kKeysBytes) <= kMostSharedBytes);
    launch_tiles("attention_dq", attention_dq_kernel<kWidth>, pass, problem.heads,
                 problem.sequences.query_tiles(Queries::kOwned), kQueriesBytes);
    launch_tiles("attention_dkv", attention_dkv_kernel<kWidth>, pass,
                 problem.kv_heads * pass.splits, problem.sequences.key_tiles(Keys::kOwned),
                 kKeysBytes);
  });
}

}  // namespace braid::cuda::attention
