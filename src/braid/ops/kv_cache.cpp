#include "braid/ops/kv_cache.h"

#include <bit>

namespace braid::ops {
namespace {

kernels::View last_rows(const kernels::View& view, int64_t count) {
  return view.slice({view.rows - count, view.rows});
}

/// Keeps RoPE's table filled as far as the next power of two, so that unused rows cost nothing.
struct GrowRopeTable final : Op {
  Rope rope;

  explicit GrowRopeTable(const Rope& given) : rope(given) {}
  std::string_view name() const override { return "grow_rotary_table"; }
  OpKind kind() const override { return OpKind::Attention; }
  void run(const Launch& launch) const override {
    const auto rows_for = [&](int64_t tokens) {
      const auto rows = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens)));
      return tokens == 0 ? 0 : std::min(rows, launch.out[0].rows);
    };
    const int64_t length = launch.arguments.sequence_tokens;
    if (rows_for(length) > rows_for(length - launch.arguments.tokens.size()))
      launch.kernels.rope_table(rope, launch.out[0].slice({0, rows_for(length)}));
  }
};

/// Writes each input to the last rows of its output.
void append_rows(const Launch& launch) {
  for (size_t i = 0; i < launch.in.size(); ++i) {
    launch.kernels.copy(launch.in[i], last_rows(launch.out[i], launch.in[i].rows),
                        kernels::Write::Overwrite);
  }
}

/// What the two phases' attention shares. The inputs are q, and the cached keys and values.
struct CachedAttention : Op {
  kernels::AttentionShape shape;

  explicit CachedAttention(kernels::AttentionShape given) : shape(given) {}
  OpKind kind() const override { return OpKind::Attention; }

  static kernels::Qkv qkv_of(Views in) { return {in[0], in[1], in[2]}; }
  kernels::AttentionShape with_length(int64_t tokens) const {
    kernels::AttentionShape actual = shape;
    actual.seq_len = tokens;
    return actual;
  }
};

/// Training's kernel, on one sequence of as many tokens as there are.
struct PrefillAttention final : CachedAttention {
  using CachedAttention::CachedAttention;
  std::string_view name() const override { return "prefill_attention"; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    const Range prompt{0, in[0].rows};
    return target.workspaces->attention_forward_workspace(
        with_length(prompt.end), {in[0], in[1].slice(prompt), in[2].slice(prompt)}, target.threads);
  }
  void run(const Launch& launch) const override {
    launch.kernels.attention_forward(with_length(launch.in[0].rows), qkv_of(launch.in), {},
                                     launch.out[0], launch.out[1], launch.workspace);
  }
};

struct DecodeAttention final : CachedAttention {
  using CachedAttention::CachedAttention;
  std::string_view name() const override { return "decode_attention"; }
  int64_t workspace_bytes(Views in, Views /*out*/, const Target& target) const override {
    return target.workspaces->decode_attention_workspace(with_length(in[1].rows), qkv_of(in),
                                                         target.threads);
  }
  void run(const Launch& launch) const override {
    launch.kernels.decode_attention(with_length(launch.in[1].rows), qkv_of(launch.in),
                                    launch.out[0], launch.workspace);
  }
};

}  // namespace

Tensor KvCache::find_or_add(const std::string& name, DType dtype, const Shape& shape) {
  Tensor& tensor = tensors_[name];
  if (!tensor) tensor = graph_.add({name, dtype, shape, graph::Storage::Cache});
  expect_shape("the KV cache", name, tensor, sizes_of(shape));
  return tensor;
}

Tensor KvCache::rope_table(const std::string& name, const kernels::AttentionShape& shape,
                           const Rope& rope) {
  const Tensor table = find_or_add(name, DType::F32, {{capacity_}, {shape.head_dim}});
  return apply(GrowRopeTable(rope), {}, {table})[0];
}

Tensor KvCache::attention(const std::string& name, Tensor q, Tensor k, Tensor v,
                          const kernels::AttentionShape& shape) {
  const int64_t heads = q.dim(1).size / shape.head_dim;
  const int64_t kv_heads = k.dim(1).size / shape.head_dim;
  const bool decodes = graph_.segment == graph::Segment::Decode;
  const int64_t tokens = decodes ? 1 : q.dim(0).size;
  expect_shape("cached attention", "q", q, {tokens, round_up(heads, kv_heads) * shape.head_dim});
  expect_shape("cached attention", "k", k, {tokens, kv_heads * shape.head_dim});
  expect_shape("cached attention", "v", v, {tokens, kv_heads * shape.value_width()});

  const Dim cached{capacity_, Axis::SequenceToken};
  const Tensor keys = find_or_add(name + ".keys", k.dtype(), {cached, k.dim(1)});
  const Tensor values = find_or_add(name + ".values", v.dtype(), {cached, v.dim(1)});
  apply(LambdaOp("append_to_cache", append_rows), {k, v}, {keys, values});
  const Tensor y = graph_.add(q.dtype(), {q.dim(0), {heads * shape.value_width()}});
  if (decodes) return apply(DecodeAttention(shape), {q, keys, values}, {y})[0];
  const Tensor logsumexp = graph_.add(DType::F32, {q.dim(0), {heads}});
  return apply(PrefillAttention(shape), {q, keys, values}, {y, logsumexp})[0];
}

Tensor last_token(Tensor x) {
  const auto copy_last = [](const Launch& launch) {
    launch.kernels.copy(last_rows(launch.in[0], 1), launch.out[0], kernels::Write::Overwrite);
  };
  return apply(LambdaOp("last_token", copy_last), {x}, {x.with_rows("last/", {1})})[0];
}

}  // namespace braid::ops
