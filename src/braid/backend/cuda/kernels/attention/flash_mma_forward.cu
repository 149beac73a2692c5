// Attention's forward pass on the tensor cores, in the manner of FlashAttention-2.
//
// By default a block owns 128 queries of one head, 32 to a warp, and walks over the keys that they
// see, 32 to 64 at a time. It fetches the next keys and values while it works on the present ones.
// Scores and results never leave the registers. A block reads each of its keys and values once,
// which is one byte for 128 FLOPs.

#include "braid/backend/cuda/kernels/attention/mma_tiles.h"
#include "braid/backend/cuda/kernels/attention/online_softmax.h"

namespace braid::cuda::attention {
namespace {

template <class W, class Tiles>
constexpr int kQueryBytes = Tiles::kOwned* SharedTile<W::kKey>::kRowBytes;
/// The queries, and two stages of keys and values.
template <class W, class Tiles>
constexpr int kTileBytes = kQueryBytes<W, Tiles> + 2 * TilePair<W, Tiles::kVisited>::kBytes;

template <class W, class Tiles>
__global__ void __launch_bounds__(kThreads)
    attention_forward_kernel(const __grid_constant__ ForwardArgs<Bf16> args) {
  constexpr int kStrips = Tiles::kStrips;
  constexpr int kWarpQueries = Tiles::kWarpOwned;
  constexpr int kQueries = Tiles::kOwned;
  constexpr int kKeys = Tiles::kVisited;
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const BlockTask task = args.order.task();
  const TokenTile queries = sequences.query_tile(task.sequence, task.tile, kQueries);
  if (queries.empty()) return;
  const int first_own = first_row_of_warp(kWarpQueries);
  // Found anew for each use, the warp's queries hold no registers during the matmuls.
  const auto own_queries = [&] {
    return queries.slice(first_row_of_warp(kWarpQueries), kWarpQueries);
  };
  const int head = task.slot;
  const int kv_head = head / problem.group;

  const SharedTile<W::kKey> q(shared<char>());
  const auto kv_in = [](int stage) { return TilePair<W, kKeys>(kQueryBytes<W, Tiles>, stage); };
  const auto fetch = [&](const TokenTile& tile, int stage) {
    kv_in(stage).fetch(problem.key_rows(args.k, tile, kv_head),
                       problem.value_rows(args.v, tile, kv_head));
    commit_copies();
  };

  TokenTile keys = sequences.keys_seen_by(queries, args.reach.first_key(queries, 0), kKeys);
  q.template fetch<kQueries>(problem.query_rows(args.q, queries, head));
  fetch(keys, 0);
  const SharedFirstKeys<kQueries> first_keys(kTileBytes<W, Tiles>, args.reach, queries, first_own);

  Fragments<kStrips, W::kValue> y;
  OnlineSoftmax<decltype(y)> softmax(problem.scale);
  for (int stage = 0; !keys.empty(); stage ^= 1) {
    await_copies<0>();
    sync_block();
    const TokenTile next = sequences.keys_seen_by(queries, keys.end(), kKeys);
    if (!next.empty()) fetch(next, stage ^ 1);
    const TokenTile own = own_queries();
    if (const Horizon horizon = first_keys.horizon(); sees_any(own, horizon, keys)) {
      Fragments<kStrips, kKeys> scores;
      add_dot_products(scores, q.from(first_own), kv_in(stage).first);
      mask(scores, own, keys, horizon, first_keys);
      softmax.weigh(scores, y);
      add_weighted_rows(y, scores, kv_in(stage).second);
    }
    keys = next;
  }

  const TokenTile own = own_queries();
  if (own.empty()) return;
  softmax.finish(y, [&](int query, float value) { args.store_logsumexp(own, head, query, value); });
  store_rows(problem.result_rows(args.y, own, head), y, q.from(first_own));
}

template <class W, class... All>
void launch_forward(const ForwardPass& pass) {
  with_chosen_tiling<All...>("attention forward", pass, [&]<class Tiles>(Tiles) {
    constexpr int kBytes = kTileBytes<W, Tiles> + SharedFirstKeys<Tiles::kOwned>::kBytes;
    static_assert(kBytes <= kMostSharedBytes);
    launch_tiles("attention_forward", attention_forward_kernel<W, Tiles>, pass, pass.problem.heads,
                 pass.problem.sequences.query_tiles(Tiles::kOwned), kBytes);
  });
}

}  // namespace

// The widest heads leave room for fewer keys. Only the usual widths have several tilings, since
// each is a kernel to compile.
void flash_mma_forward(const ForwardPass& pass) {
  with_padded_widths(pass.problem, [&]<class W>(W) {
    if constexpr (W::kKey == 64) {
      launch_forward<W, Tiling<2, 64>, Tiling<1, 64>, Tiling<1, 128>>(pass);
    } else if constexpr (W::kKey == 128) {
      launch_forward<W, Tiling<2, 48>, Tiling<2, 32>, Tiling<1, 64>>(pass);
    } else if constexpr (W::kKey == kWidestMmaKey) {
      launch_forward<W, Tiling<2, 32>>(pass);
    } else {
      launch_forward<W, Tiling<2, 64>>(pass);
    }
  });
}

}  // namespace braid::cuda::attention
