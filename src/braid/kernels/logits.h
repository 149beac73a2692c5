#pragma once

#include "braid/kernels/view.h"

// The output head, without its logits: they exist for one block of tokens at a time.
//
// x [T, D]; head [vocab, D], of the same dtype, with a gradient in f32; targets [T], in i32.
// `logsumexp` [T] is each token's log of the summed exponentials of its logits, and `target_logits`
// [T] its target's logit, both in f32: the cross-entropy is their difference.

namespace braid::kernels {

struct LogitInputs {
  View x, head, targets;
  /// The token id of `head`'s first row. `head` may be any shard of the vocabulary, and a target
  /// outside that shard gets a target logit of zero.
  int64_t first_token_id = 0;
};

/// The workspace does not grow beyond one block of tokens. One serves either of the two passes.
using LogitStatisticsWorkspace = int64_t(const LogitInputs& in);

using LogitStatisticsForward = void(const LogitInputs& in, const View& logsumexp,
                                    const View& target_logits, Address workspace);

/// It computes the logits again. `d_head` may be absent.
using LogitStatisticsBackward = void(const LogitInputs& in, const View& logsumexp,
                                     const View& d_logsumexp, const View& d_target_logits,
                                     const View& dx, const View& d_head, Write d_head_write,
                                     Address workspace);

/// Both passes, for gradients that are known beforehand. It need not compute the logits twice.
using LogitStatisticsBoth = void(const LogitInputs& in, const View& logsumexp,
                                 const View& target_logits, const View& d_logsumexp,
                                 const View& d_target_logits, const View& dx, const View& d_head,
                                 Write d_head_write, Address workspace);

// The rest merge the logsumexps of shards, in f32: each has a column of `columns` [T, shards].

/// Puts x [T] into one column, and zeros into the others.
using PlaceColumn = void(const View& x, int64_t column, const View& columns);
using TakeColumn = void(const View& columns, int64_t column, const View& x);

/// y [T] is the logarithm of each row's summed exponentials.
using LogsumexpForward = void(const View& columns, const View& y);
using LogsumexpBackward = void(const View& columns, const View& y, const View& dy,
                               const View& d_columns);

}  // namespace braid::kernels
