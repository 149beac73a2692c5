#include "braid/inference/decoder.h"

#include "braid/model/transformer.h"
#include "braid/passes/passes.h"
#include "support/checks.h"
#include "support/configs.h"

namespace braid::test {
namespace {

using inference::Decoder;

Config decoder_config(const std::string& residual, int64_t seq_len, int64_t kv_heads = 2) {
  return synthetic_config({"model.residual=" + residual, "model.layers=2", "model.hidden=32",
                           "model.heads=4", fmt::format("model.kv_heads={}", kv_heads),
                           "model.ffn=24", "model.vocab=37", "mhc.init_scale=1", "train.threads=2",
                           fmt::format("data.seq_len={}", seq_len)});
}

/// With the initial weights, attention would be all but uniform, and hide its mistakes.
std::vector<float> magnified_weight(const model::Parameter& parameter) {
  std::vector<float> values(size_of(parameter.shape));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = parameter.initial(i) * (parameter.shape.size() == 2 ? 12.0F : 1.0F);
  return values;
}

/// The last logits of a forward pass without a cache, on the CPU.
std::vector<float> uncached_logits(Config config, const std::vector<int32_t>& text) {
  config.train.device = backend::DeviceKind::Cpu;
  const int64_t length = std::ssize(text);
  graph::Graph graph;
  model::Parameters parameters(graph, 0);
  const graph::Tensor ids = graph.add({"ids", DType::I32, {{length}}, graph::Storage::Input});
  const graph::ValueId logits =
      model::token_logits(config.model, parameters, {ids, length}).as_output().id();
  passes::run_passes(graph);
  const executor::Program program = executor::compile(graph, config.target(), length);
  const std::unique_ptr<backend::Backend> cpu = backend::open(config.train.device);
  Pool pool(cpu->device());
  executor::Executor executor(program, *cpu, pool, {});
  inference::upload_weights(parameters.all(), magnified_weight, executor, cpu->device());
  const executor::Task task{graph::Segment::Forward, {.tokens = {0, length}}};
  executor.run({&task, 1}, {{{ids.id(), text}}});
  const std::vector<float> all =
      cpu->device().download<float>(executor.address(logits), length * config.model.vocab);
  return {all.end() - config.model.vocab, all.end()};
}

void expect_uncached_logits(const Config& config, int64_t prompt_tokens, int64_t most_tokens) {
  Draws draws(1);
  std::vector<int32_t> text(most_tokens);
  for (int32_t& token : text) token = static_cast<int32_t>(draws.between(0, 36));
  Decoder decoder(config, magnified_weight, prompt_tokens, most_tokens);
  for (int64_t begin = 0, end = prompt_tokens; end <= most_tokens; begin = end++) {
    const auto last = text.begin() + end;
    EXPECT_TRUE(is_close(decoder.append({text.begin() + begin, last}),
                         uncached_logits(config, {last - std::min(end, config.data.seq_len), last}),
                         1e-4))
        << "after " << end << " of " << prompt_tokens << " to " << most_tokens << " tokens";
  }
}

TEST(Decoder, GivesTheLogitsOfAForwardPassUpToSeqLenAndPastIt) {
  for (const char* residual : {"plain", "mhc", "mhc-shifted", "mhc-lite", "hc", "dhc"}) {
    SCOPED_TRACE(residual);
    expect_uncached_logits(decoder_config(residual, 10), 3, 12);
  }
}

TEST(Decoder, TakesPromptsOfAnyLength) {
  expect_uncached_logits(decoder_config("plain", 10, 4), 1, 3);
  expect_uncached_logits(decoder_config("plain", 10, 1), 14, 15);
  expect_uncached_logits(decoder_config("plain", 200), 127, 130);
}

TEST(Decoder, RefusesMoreTokensThanItWasCompiledFor) {
  Decoder decoder(decoder_config("plain", 10), magnified_weight, 2, 8);
  EXPECT_THAT(error_of<Error>([&] { decoder.append(std::vector<int32_t>(3)); }),
              HasSubstr("prefill segment takes from 1 to 2 tokens, not 3"));
}

int64_t arena_without(executor::Program program, graph::Segment dropped) {
  program.segments.at(static_cast<size_t>(dropped)).clear();
  executor::plan_memory(program);
  return program.allocations[executor::Program::kArena].bytes;
}

TEST(Decoder, HasTheLargerOfItsSegmentsArenasAndOneCopyOfTheRest) {
  const Config config = decoder_config("mhc", 1 << 16);
  // Decoding needs more than a short prompt does, for its scores over a long cache.
  for (const auto& [prompt_tokens, most_tokens] : {std::pair(100, 101), std::pair(1, 1 << 16)}) {
    int64_t weight_bytes = 0;
    const auto read = [&](const model::Parameter& parameter) {
      weight_bytes += 4 * size_of(parameter.shape);
      return magnified_weight(parameter);
    };
    const Decoder decoder(config, read, prompt_tokens, most_tokens);
    std::map<graph::Storage, int64_t> bytes;
    for (const executor::Allocation& allocation : decoder.program().allocations)
      bytes[allocation.storage] += allocation.bytes;
    const int64_t prefill = arena_without(decoder.program(), graph::Segment::Decode);
    const int64_t decode = arena_without(decoder.program(), graph::Segment::Prefill);
    EXPECT_GT(std::min(prefill, decode), 0);
    EXPECT_EQ(prefill > decode, prompt_tokens > 1);
    EXPECT_EQ(bytes[graph::Storage::Arena], std::max(prefill, decode));
    EXPECT_EQ(bytes[graph::Storage::Parameter], weight_bytes);
    // Two layers' keys and values of 16 channels, and RoPE's table.
    EXPECT_EQ(bytes[graph::Storage::Cache], 4 * most_tokens * (2 * 2 * 16 + 8));
  }
}

}  // namespace
}  // namespace braid::test
