#include "braid/model/transformer.h"

#include <cmath>

#include "braid/model/activation.h"
#include "braid/model/residual.h"
#include "braid/ops/attention.h"
#include "braid/ops/kv_cache.h"
#include "braid/ops/linear.h"
#include "braid/ops/loss.h"

namespace braid::model {
namespace {

using graph::Tensor;

/// Builds GQA attention and the gated MLP. `at` is a layer's name prefix, such as "layers.0.".
class SublayerBuilder {
 public:
  SublayerBuilder(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                  ops::KvCache* cache, size_t sublayers)
      : config_(config),
        parameters_(parameters),
        cache_(cache),
        output_deviation_(Parameters::kDeviation / std::sqrt(static_cast<double>(sublayers))),
        shape_{tokens.seq_len, config.hidden / config.heads},
        rope_table_(cache != nullptr ? cache->rope_table("rope", shape_, config.rope)
                                     : ops::rope_table(tokens.ids.graph(), shape_, config.rope)),
        positions_(tokens.positions) {}

  Tensor attention(Tensor x, const std::string& at) const {
    const int64_t width = shape_.head_dim;
    const Dim queries{config_.heads * width, Axis::KvHead,
                      config_.heads / config_.kv_heads * width};
    const Dim keys{config_.kv_heads * width, Axis::KvHead, width};
    const Tensor q =
        ops::apply_rope(project(x, at + "self_attn.q_proj", queries), rope_table_, positions_)
            .named(at + "self_attn.q");
    const Tensor k =
        ops::apply_rope(project(x, at + "self_attn.k_proj", keys), rope_table_, positions_)
            .named(at + "self_attn.k");
    const Tensor v = project(x, at + "self_attn.v_proj", keys);
    return project_back(attend(q, k, v, at).named(at + "self_attn.heads"), at + "self_attn.o_proj");
  }

  Tensor mlp(Tensor x, const std::string& at) const {
    const Dim inner{config_.ffn, Axis::Ffn};
    const Tensor gate = project(x, at + "mlp.gate_proj", inner);
    const Tensor up = project(x, at + "mlp.up_proj", inner);
    return project_back(activate(config_.activation, gate, up).named(at + "mlp.act"),
                        at + "mlp.down_proj");
  }

 private:
  Tensor attend(Tensor q, Tensor k, Tensor v, const std::string& at) const {
    return cache_ != nullptr ? cache_->attention(at + "self_attn", q, k, v, shape_)
                             : ops::attention(q, k, v, shape_, positions_);
  }

  Tensor project(Tensor x, const std::string& name, Dim to,
                 double deviation = Parameters::kDeviation) const {
    return ops::linear(x, parameters_.normal(name + ".weight", {to, x.dim(1)}, deviation))
        .named(name);
  }

  Tensor project_back(Tensor x, const std::string& name) const {
    return project(x, name, {config_.hidden}, output_deviation_);
  }

  const ModelConfig& config_;
  Parameters& parameters_;
  ops::KvCache* cache_;      // Null, except in generation.
  double output_deviation_;  // Scaled down, since all the sublayers' outputs add up.
  kernels::AttentionShape shape_;
  Tensor rope_table_;
  Tensor positions_;
};

/// Returns the operands of the logits' matmul: the final hidden states, and the head's weight.
std::pair<Tensor, Tensor> decode(const ModelConfig& config, Parameters& parameters,
                                 const Tokens& tokens, ops::KvCache* cache = nullptr) {
  graph::Graph& graph = tokens.ids.graph();
  const Shape vocabulary{{config.vocab, Axis::Vocab}, {config.hidden}};
  const auto norm_weight = [&](const std::string& norm) {
    return parameters.constant(norm + ".weight", {{config.hidden}}, 1);
  };

  const std::vector<Sublayer> sublayers = sublayers_of(config);
  const SublayerBuilder builder(config, parameters, tokens, cache, sublayers.size());
  const Tensor table = parameters.normal("embed_tokens.weight", vocabulary);
  const auto path = start_residual(
      config, parameters, ops::embedding(tokens.ids, table, config.dtype).named("embed_tokens"));
  for (const Sublayer& sublayer : sublayers) {
    graph.scope = sublayer.scope;
    const bool is_attention = sublayer.kind == Sublayer::Kind::Attention;
    const std::string at = fmt::format("layers.{}.", sublayer.scope.layer);
    const std::string norm = at + (is_attention ? "input_layernorm" : "post_attention_layernorm");
    const Tensor x = path->read(sublayer, norm_weight(norm)).named(norm);
    path->write(is_attention ? builder.attention(x, at) : builder.mlp(x, at));
  }
  graph.scope = {graph.scope.layer + 1, graph.scope.sublayer + 1};
  return {path->finish(norm_weight("norm")).named("norm"),
          config.tie_embeddings ? table : parameters.normal("lm_head.weight", vocabulary)};
}

}  // namespace

Tensor token_losses(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                    Tensor targets) {
  const auto [x, head] = decode(config, parameters, tokens);
  return ops::cross_entropy(ops::logit_statistics(x, head, targets)).named("unmasked_losses");
}

Tensor token_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens) {
  const auto [x, head] = decode(config, parameters, tokens);
  return ops::linear(x, head).named("logits");
}

Tensor next_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                   ops::KvCache& cache) {
  const auto [x, head] = decode(config, parameters, tokens, &cache);
  return ops::linear(ops::last_token(x), head).named("logits");
}

}  // namespace braid::model
