#include "braid/model/transformer.h"

#include "braid/model/attention.h"
#include "braid/model/residual.h"
#include "braid/ops/loss.h"

namespace braid::model {
namespace {

using graph::Tensor;

struct Decoded {
  Tensor x, head;  ///< The operands of the logits' matmul.
  std::vector<Router> routers;
};

Decoded decode(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
               ops::KvCache* cache = nullptr) {
  graph::Graph& graph = tokens.ids.graph();
  const Module model{config, parameters, ""};
  const Dim vocabulary{config.vocab, Axis::Vocab};
  const Attention attention(config, tokens, cache);
  std::vector<Router> routers;

  const Tensor table = model.matrix("embed_tokens", vocabulary, {config.hidden});
  const auto path = start_residual(
      config, parameters, ops::embedding(tokens.ids, table, config.dtype).named("embed_tokens"));
  for (const Sublayer& sublayer : sublayers_of(config)) {
    graph.scope = sublayer.scope;
    const int index = sublayer.scope.layer;
    const Module layer = model / "layers" / std::to_string(index);
    const auto read = [&](const std::string& norm) {
      return path->read(sublayer, layer.norm_weight(norm, config.hidden))
          .named(layer.prefix + norm);
    };
    if (sublayer.kind == Sublayer::Kind::Attention) {
      path->write(attention(layer / "self_attn", index, read("input_layernorm")));
    } else {
      const Tensor x = read("post_attention_layernorm");
      path->write(config.has_experts(index) ? mixture_of_experts(layer / "mlp", tokens, x, routers)
                                            : gated_mlp(layer / "mlp", x, config.ffn));
    }
  }
  graph.scope = {graph.scope.layer + 1, graph.scope.sublayer + 1};
  return {path->finish(model.norm_weight("norm", config.hidden)).named("norm"),
          config.tie_embeddings ? table : model.matrix("lm_head", vocabulary, {config.hidden}),
          routers};
}

}  // namespace

Losses token_losses(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                    Tensor targets) {
  const auto [x, head, routers] = decode(config, parameters, tokens);
  const ops::LogitStatistics statistics = ops::logit_statistics(x, head, targets);
  return {ops::cross_entropy(statistics).named("unmasked_losses"), statistics.logsumexp, routers};
}

Tensor token_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens) {
  const auto [x, head, routers] = decode(config, parameters, tokens);
  return ops::linear(x, head).named("logits");
}

Tensor next_logits(const ModelConfig& config, Parameters& parameters, const Tokens& tokens,
                   ops::KvCache& cache) {
  const auto [x, head, routers] = decode(config, parameters, tokens, &cache);
  return ops::linear(ops::last_token(x), head).named("logits");
}

}  // namespace braid::model
