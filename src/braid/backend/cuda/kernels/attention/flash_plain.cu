// FlashAttention without tensor cores: for f32, and for any head that the mma kernels do not take.
//
// The algorithms are those of flash_mma_forward.cu and flash_mma_backward.cu, on tiles of 64
// queries by 64 keys. A block computes one slab of 128 channels of one result, so dk and dv have
// blocks of their own, and a wider head computes its scores once for each slab.

#include "braid/backend/cuda/kernels/attention/online_softmax.h"
#include "braid/backend/cuda/kernels/attention/plain_tiles.h"

namespace braid::cuda::attention {
namespace {

constexpr int slabs_of(int width) { return (width + kSlab - 1) / kSlab; }
constexpr int widest(const Problem& problem) {
  return std::max(problem.head_dim, problem.value_dim);
}

/// A task whose slot is divided into a slab of channels and the remaining slot.
struct SlabTask : BlockTask {
  int first_channel;

  BRAID_DEVICE SlabTask(const BlockTask& task, int width)
      : BlockTask{task.sequence, task.slot / slabs_of(width), task.tile},
        first_channel(task.slot % slabs_of(width) * kSlab) {}

  template <class T>
  BRAID_DEVICE HeadRows<T> slab(const HeadRows<T>& rows) const {
    return channels_of(rows, first_channel, kSlab);
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_plain_forward_kernel(const __grid_constant__ ForwardArgs<T> args) {
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const SlabTask task(args.order.task(), problem.value_dim);
  const TokenTile queries = sequences.query_tile(task.sequence, task.tile, kPanel);
  if (queries.empty()) return;
  const TokenTile own = queries.slice(first_row_of_warp(kWarpRows), kWarpRows);
  const Horizon horizon(args.reach, own);
  const int head = task.slot;
  const int kv_head = head / problem.group;

  PlainResult y;
  OnlineSoftmax<PlainResult> softmax(problem.scale);
  for (TokenTile keys = sequences.keys_seen_by(queries, args.reach.first_key(queries, 0), kPanel);
       !keys.empty(); keys = sequences.keys_seen_by(queries, keys.end(), kPanel)) {
    const bool has_work = sees_any(own, horizon, keys);
    PlainScores scores;
    add_dot_products(scores, problem.query_rows(args.q, queries, head),
                     problem.key_rows(args.k, keys, kv_head), has_work);
    if (has_work) {
      mask(scores, own, keys, horizon, [&](int query) { return args.reach.first_key(own, query); });
      softmax.weigh(scores, y);
    }
    add_weighted_rows(y, scores, task.slab(problem.value_rows(args.v, keys, kv_head)), has_work);
  }

  if (own.empty()) return;
  softmax.finish(y, [&](int query, float value) {
    if (task.first_channel == 0) args.store_logsumexp(own, head, query, value);
  });
  store_rows(task.slab(problem.result_rows(args.y, own, head)), y);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_plain_dq_kernel(const __grid_constant__ BackwardArgs<T> args) {
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const SlabTask task(args.order.task(), problem.head_dim);
  const TokenTile queries = sequences.query_tile(task.sequence, task.tile, kPanel);
  if (queries.empty()) return;
  const TokenTile own = queries.slice(first_row_of_warp(kWarpRows), kWarpRows);
  const Horizon horizon(args.reach, own);
  const int head = task.slot;
  const int kv_head = head / problem.group;

  QuerySummary summaries[PlainScores::kRows];
  BRAID_UNROLL
  for (int i = 0; i < PlainScores::kRows; ++i) {
    summaries[i] = args.summary(own, head, PlainScores::row(i));
  }

  PlainResult dq;
  for (TokenTile keys = sequences.keys_seen_by(queries, args.reach.first_key(queries, 0), kPanel);
       !keys.empty(); keys = sequences.keys_seen_by(queries, keys.end(), kPanel)) {
    const bool has_work = sees_any(own, horizon, keys);
    PlainScores dots;
    PlainScores d_scores;
    add_dot_products(dots, problem.query_rows(args.q, queries, head),
                     problem.key_rows(args.k, keys, kv_head), has_work);
    add_dot_products(d_scores, problem.result_rows(args.dy, queries, head),
                     problem.value_rows(args.v, keys, kv_head), has_work);
    if (has_work) {
      mask(dots, own, keys, horizon, [&](int query) { return args.reach.first_key(own, query); });
      for_elements(dots, [&](int i, int j) {
        d_scores(i, j) = weight_of(dots(i, j), problem.scale, summaries[i]) *
                         (d_scores(i, j) - summaries[i].dot);
      });
    }
    add_weighted_rows(dq, d_scores, task.slab(problem.key_rows(args.k, keys, kv_head)), has_work);
  }

  if (own.empty()) return;
  multiply(dq, problem.scale);
  store_rows(task.slab(problem.query_rows(args.dq, own, head)), dq);
}

/// Even slots compute dv = P' dy, and odd ones dk = dS' q.
template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_plain_dkv_kernel(const __grid_constant__ BackwardArgs<T> args) {
  const Problem& problem = args.problem;
  const Sequences& sequences = problem.sequences;
  const SlabTask task(args.order.task(), widest(problem));
  const TokenTile keys = sequences.key_tile(task.sequence, task.tile, kPanel);
  if (keys.empty()) return;
  TokenTile own = keys.slice(first_row_of_warp(kWarpRows), kWarpRows);
  const bool is_dk = task.slot % 2 == 1;
  if (task.first_channel >= (is_dk ? problem.head_dim : problem.value_dim)) return;
  const GqaSplit split = args.split(task.slot / 2);

  PlainResult sum;
  for (TokenTile queries = sequences.queries_seeing(keys, args.reach, 0, kPanel); !queries.empty();
       queries = sequences.queries_seeing(keys, args.reach, queries.end(), kPanel)) {
    const Horizon horizon(args.reach, queries);
    const bool has_work = sees_any(queries, horizon, own);
    for (int head = split.first_head; head < split.end_head; ++head) {
      const HeadRows<const T> q = problem.query_rows(args.q, queries, head);
      const HeadRows<const T> dy = problem.result_rows(args.dy, queries, head);
      PlainScores weights;
      PlainScores d_weights;
      add_dot_products(weights, problem.key_rows(args.k, keys, split.kv_head), q, has_work);
      if (is_dk)
        add_dot_products(d_weights, problem.value_rows(args.v, keys, split.kv_head), dy, has_work);
      if (has_work) {
        mask_transposed(weights, queries, own, horizon,
                        [&](int query) { return args.reach.first_key(queries, query); });
        QuerySummary summary;
        for_elements(weights, [&](int i, int j) {
          if (i == 0) summary = args.summary(queries, head, PlainScores::column(j));
          weights(i, j) = weight_of(weights(i, j), problem.scale, summary);
          if (is_dk) weights(i, j) *= d_weights(i, j) - summary.dot;
        });
      }
      add_weighted_rows(sum, weights, task.slab(is_dk ? q : dy), has_work);
    }
  }

  if (own.empty()) return;
  own.row += split.first_row;
  if (is_dk) multiply(sum, problem.scale);
  store_rows(task.slab(is_dk ? problem.key_rows(args.dk, own, split.kv_head)
                             : problem.value_rows(args.dv, own, split.kv_head)),
             sum);
}

}  // namespace

void flash_plain_forward(const ForwardPass& pass) {
  with_type(pass.in.q.dtype, [&]<class T>(T) {
    launch_tiles("attention_plain_forward", attention_plain_forward_kernel<T>, pass,
                 pass.problem.heads * slabs_of(pass.problem.value_dim),
                 pass.problem.sequences.query_tiles(kPanel), kPlainSharedBytes);
  });
}

void flash_plain_backward(const BackwardPass& pass) {
  const Problem& problem = pass.problem;
  with_type(pass.in.q.dtype, [&]<class T>(T) {
    launch_tiles("attention_plain_dq", attention_plain_dq_kernel<T>, pass,
                 problem.heads * slabs_of(problem.head_dim), problem.sequences.query_tiles(kPanel),
                 kPlainSharedBytes);
    launch_tiles("attention_plain_dkv", attention_plain_dkv_kernel<T>, pass,
                 2 * problem.kv_heads * pass.splits * slabs_of(widest(problem)),
                 problem.sequences.key_tiles(kPanel), kPlainSharedBytes);
  });
}

}  // namespace braid::cuda::attention
