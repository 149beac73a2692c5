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

/// Shared memory holds the operands of the owned tokens, and two stages of the visited ones'.
template <class W, class Cut>
struct SharedTiles : Cut {
  using Owned = TilePair<W, Cut::kOwned>;
  using Visited = TilePair<W, Cut::kVisited>;
  static constexpr int kTileBytes = Owned::kBytes + 2 * Visited::kBytes;
  static BRAID_DEVICE Visited visited(int stage) { return Visited(Owned::kBytes, stage); }
};

/// Two blocks on a multiprocessor give each thread all the registers that it may have, and the
/// smallest tiles leave room for a third. Left to itself, the compiler spills to fit more.
template <class W, class Cut>
[[maybe_unused]] constexpr int kResidentBlocks =
    W::kKey == 64 && Cut::kOwned == 64 && Cut::kVisited == 32 ? 3 : 2;
constexpr int kSummaryBytes = sizeof(StoredSummary);

template <class W, class Cut>
__global__ void __launch_bounds__(kThreads, (kResidentBlocks<W, Cut>))
    attention_dq_kernel(const __grid_constant__ BackwardArgs<Bf16> args) {
  using Tiles = SharedTiles<W, Cut>;
  constexpr int kKeys = Tiles::kVisited;
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const BlockTask task = args.order.task();
  const TokenTile queries = sequences.query_tile(task.sequence, task.tile, Tiles::kOwned);
  if (queries.empty()) return;
  const int first_own = first_row_of_warp(Tiles::kWarpOwned);
  // Found anew for each use, the warp's queries hold no registers during the matmuls.
  const auto own_queries = [&] {
    return queries.slice(first_row_of_warp(Tiles::kWarpOwned), Tiles::kWarpOwned);
  };
  const int head = task.slot;
  const int kv_head = head / problem.group;

  const typename Tiles::Owned owned;
  const auto [q, dy] = owned;
  const auto fetch = [&](const TokenTile& tile, int stage) {
    Tiles::visited(stage).fetch(problem.key_rows(args.k, tile, kv_head),
                                problem.value_rows(args.v, tile, kv_head));
    commit_copies();
  };

  TokenTile keys = sequences.keys_seen_by(queries, args.reach.first_key(queries, 0), kKeys);
  owned.fetch(problem.query_rows(args.q, queries, head),
              problem.result_rows(args.dy, queries, head));
  fetch(keys, 0);
  const SharedFirstKeys<Tiles::kOwned> first_keys(Tiles::kTileBytes, args.reach, queries,
                                                  first_own);

  Fragments<Tiles::kStrips, W::kKey> dq;
  QuerySummary summaries[2 * Tiles::kStrips];
  BRAID_UNROLL
  for (int i = 0; i < 2 * Tiles::kStrips; ++i)
    summaries[i] = args.summary(own_queries(), head, dq.row(i));

  for (int stage = 0; !keys.empty(); stage ^= 1) {
    await_copies<0>();
    sync_block();
    const TokenTile next = sequences.keys_seen_by(queries, keys.end(), kKeys);
    if (!next.empty()) fetch(next, stage ^ 1);
    const TokenTile own = own_queries();
    if (const Horizon horizon = first_keys.horizon(); sees_any(own, horizon, keys)) {
      const auto [k, v] = Tiles::visited(stage);
      Fragments<Tiles::kStrips, kKeys> dots;
      Fragments<Tiles::kStrips, kKeys> d_scores;
      add_dot_products(dots, q.from(first_own), k);
      mask(dots, own, keys, horizon, first_keys);
      add_dot_products(d_scores, dy.from(first_own), v);
      for_elements(dots, [&](int i, int j) {
        d_scores(i, j) = weight_of(dots(i, j), problem.scale, summaries[i]) *
                         (d_scores(i, j) - summaries[i].dot);
      });
      add_weighted_rows(dq, d_scores, k);
    }
    keys = next;
  }

  const TokenTile own = own_queries();
  if (own.empty()) return;
  multiply(dq, problem.scale);
  store_rows(problem.query_rows(args.dq, own, head), dq, q.from(first_own));
}

template <class W, class Cut>
__global__ void __launch_bounds__(kThreads, (kResidentBlocks<W, Cut>))
    attention_dkv_kernel(const __grid_constant__ BackwardArgs<Bf16> args) {
  using Tiles = SharedTiles<W, Cut>;
  constexpr int kQueries = Tiles::kVisited;
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const BlockTask task = args.order.task();
  const TokenTile keys = sequences.key_tile(task.sequence, task.tile, Tiles::kOwned);
  if (keys.empty()) return;
  const int first_own = first_row_of_warp(Tiles::kWarpOwned);
  TokenTile own = keys.slice(first_own, Tiles::kWarpOwned);
  const GqaSplit split = args.split(task.slot);

  const typename Tiles::Owned owned;
  const auto [k, v] = owned;
  const auto summary_in = [&](int stage, int query) {
    return reinterpret_cast<StoredSummary*>(shared<char>() + Tiles::kTileBytes +
                                            (stage * kQueries + query) * kSummaryBytes);
  };
  const auto fetch = [&](const TokenTile& tile, int head, int stage) {
    Tiles::visited(stage).fetch(problem.query_rows(args.q, tile, head),
                                problem.result_rows(args.dy, tile, head));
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
    owned.fetch(problem.key_rows(args.k, keys, split.kv_head),
                problem.value_rows(args.v, keys, split.kv_head));
    fetch(queries, head, 0);
  }

  Fragments<Tiles::kStrips, W::kKey> dk;
  Fragments<Tiles::kStrips, W::kValue> dv;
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
      const auto [q, dy] = Tiles::visited(stage);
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
  store_rows(problem.value_rows(args.dv, own, split.kv_head), dv, v.from(first_own));
}

template <class W, class... All>
void launch_dq(const BackwardPass& pass) {
  with_chosen_tiling<All...>("attention dq", pass, [&]<class Cut>(Cut) {
    constexpr int kBytes = SharedTiles<W, Cut>::kTileBytes + SharedFirstKeys<Cut::kOwned>::kBytes;
    static_assert(kBytes <= kMostSharedBytes);
    launch_tiles("attention_dq", attention_dq_kernel<W, Cut>, pass, pass.problem.heads,
                 pass.problem.sequences.query_tiles(Cut::kOwned), kBytes);
  });
}

template <class W, class... All>
void launch_dkv(const BackwardPass& pass) {
  with_chosen_tiling<All...>("attention dkv", pass, [&]<class Cut>(Cut) {
    constexpr int kBytes = SharedTiles<W, Cut>::kTileBytes + 2 * Cut::kVisited * kSummaryBytes;
    static_assert(kBytes <= kMostSharedBytes);
    launch_tiles("attention_dkv", attention_dkv_kernel<W, Cut>, pass,
                 pass.problem.kv_heads * pass.splits, pass.problem.sequences.key_tiles(Cut::kOwned),
                 kBytes);
  });
}

}  // namespace

// In each tiling, the sums, P and dS together take at most 192 registers of each thread.
void flash_mma_backward(const BackwardPass& pass) {
  with_padded_widths(pass.problem, [&]<class W>(W) {
    if constexpr (W::kKey == 64) {
      launch_dq<W, Tiling<2, 64>, Tiling<2, 32>, Tiling<1, 32>>(pass);
      launch_dkv<W, Tiling<2, 32>, Tiling<1, 32>, Tiling<1, 64>>(pass);
    } else if constexpr (W::kKey == 128) {
      launch_dq<W, Tiling<2, 32>, Tiling<1, 32>, Tiling<1, 64>>(pass);
      launch_dkv<W, Tiling<1, 64>, Tiling<1, 32>>(pass);
    } else if constexpr (W::kKey == 32) {
      launch_dq<W, Tiling<2, 64>>(pass);
      launch_dkv<W, Tiling<2, 32>>(pass);
    } else if constexpr (W::kKey == 96) {
      launch_dq<W, Tiling<2, 32>>(pass);
      launch_dkv<W, Tiling<1, 64>>(pass);
    } else {
      launch_dq<W, Tiling<1, 32>>(pass);
      launch_dkv<W, Tiling<1, 32>>(pass);
    }
  });
}

}  // namespace braid::cuda::attention
