#include <fmt/ranges.h>

#include "support/configs.h"
#include "support/thread_job.h"

namespace braid::test {
namespace {

using Flags = std::vector<std::string>;

Flags operator+(Flags flags, const Flags& more) {
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

/// A mesh, by its data, pipeline, context and tensor ranks.
struct Layout {
  int data, pipeline, context, tensor;

  int ranks() const { return data * pipeline * context * tensor; }
  Flags flags() const {
    return {fmt::format("parallel.pipeline={}", pipeline),
            fmt::format("parallel.context={}", context), fmt::format("parallel.tensor={}", tensor),
            "memory.poison=true"};
  }
};

const std::vector<Layout> kLayouts{{2, 1, 1, 1}, {3, 1, 1, 1}, {1, 2, 1, 1}, {1, 3, 1, 1},
                                   {1, 1, 2, 1}, {1, 1, 3, 1}, {1, 1, 1, 2}, {1, 1, 1, 3},
                                   {1, 2, 2, 2}, {2, 1, 2, 2}, {2, 2, 1, 2}, {2, 2, 2, 1}};

class GoldenLayouts : public testing::TestWithParam<std::string> {};

TEST_P(GoldenLayouts, MatchPyTorch) {
  for (const Layout& layout : kLayouts) {
    SCOPED_TRACE(fmt::format("{} on {} ranks", layout.flags(), layout.ranks()));
    const Config config = config_in(golden_config(GetParam()), layout.flags());
    ThreadJob job{read_arrays(config.train.init, "/")};
    expect_same_training(job.train({config, layout.ranks()}, 8).trajectory(),
                         golden_trajectory(GetParam()));
  }
}

TEST_P(GoldenLayouts, MatchPyTorchWhenTheyRecompute) {
  for (const char* mode : {"memory.recompute=mhc", "memory.recompute=full"}) {
    const Layout layout{1, 2, 1, 2};
    const Config config = config_in(golden_config(GetParam()), layout.flags() + Flags{mode});
    ThreadJob job{read_arrays(config.train.init, "/")};
    expect_same_training(job.train({config, layout.ranks()}, 8).trajectory(),
                         golden_trajectory(GetParam()));
  }
}

const Flags kNewerSchedules{"parallel.schedule=interleaved", "parallel.schedule=zero-bubble"};

TEST_P(GoldenLayouts, MatchPyTorchOnEverySchedule) {
  for (const std::string& schedule : kNewerSchedules) {
    const Layout layout{1, 2, 1, 1};
    const Config config = config_in(golden_config(GetParam()), layout.flags() + Flags{schedule});
    ThreadJob job{read_arrays(config.train.init, "/")};
    expect_same_training(job.train({config, layout.ranks()}, 8).trajectory(),
                         golden_trajectory(GetParam()));
  }
}

INSTANTIATE_TEST_SUITE_P(All, GoldenLayouts, testing::ValuesIn(kGoldenRuns));

std::string one_of(Draws& draws, const Flags& choices) {
  return choices[draws.between(0, std::ssize(choices) - 1)];
}

/// Small enough that many parts are empty.
Flags draw_model(Draws& draws) {
  const int64_t kv_heads = draws.between(1, 3);
  const int64_t heads = kv_heads * draws.between(1, 2);
  const int64_t seq_len = draws.between(0, 5) == 0 ? draws.between(130, 200) : draws.between(2, 12);
  return {
      "model.residual=" + one_of(draws, {"mhc", "mhc-shifted", "mhc-lite", "hc", "dhc", "plain"}),
      one_of(draws, {"mhc.pre=", "mhc.post=", "mhc.res="}) +
          one_of(draws, {"dynamic", "dynamic", "static", "fixed"}),
      "model.activation=" + one_of(draws, {"swiglu", "geglu", "reglu"}),
      "model.tie_embeddings=" + one_of(draws, {"true", "false"}),
      fmt::format("model.layers={}", draws.between(2, 4)),
      // With one token besides the end, the gradients of masked attention's queries and keys are
      // only rounding noise, which Muon scales up.
      fmt::format("model.vocab={}", std::max<int64_t>(3, draws.between(2, 20))),
      fmt::format("model.kv_heads={}", kv_heads), fmt::format("model.heads={}", heads),
      fmt::format("model.hidden={}", heads * 2 * draws.between(2, 3)),
      fmt::format("model.ffn={}", draws.between(2, 20)),
      fmt::format("model.streams={}", draws.between(2, 4)), fmt::format("data.seq_len={}", seq_len),
      fmt::format("train.global_batch={}", draws.between(1, 7)),
      fmt::format("train.eval_tokens={}", seq_len * draws.between(1, 9)), "data.valid=synthetic",
      "data.eos=1", "data.document_mask=" + one_of(draws, {"true", "false"}),
      "data.packing=" + one_of(draws, {"concat", "concat", "whole"}), "optim.warmup=0",
      "optim.lr=0.003", "optim.eps=1e-5"};
}

Flags draw_attention(Draws& draws) {
  const auto size = [&](const char* key, int64_t least, int64_t most, int64_t unit = 1) {
    return fmt::format("{}={}", key, unit * draws.between(least, most));
  };
  const Flags common{size("model.sliding_window", 0, 3, 3), size("model.full_layers", 0, 1),
                     "model.rope_type=yarn", "model.rope_factor=" + one_of(draws, {"1", "3"})};
  if (draws.between(0, 1) == 0) {
    return common + Flags{size("model.head_dim", 1, 4, 2), size("model.qk_norm", 0, 1),
                          size("model.qkv_bias", 0, 1)};
  }
  return common + Flags{"model.attention=mla",
                        size("mla.q_lora_rank", 0, 1, 5),
                        size("mla.kv_lora_rank", 3, 7),
                        size("mla.qk_nope_head_dim", 1, 5),
                        size("mla.qk_rope_head_dim", 1, 2, 2),
                        size("mla.v_head_dim", 1, 7),
                        size("mla.rope_interleave", 0, 1)};
}

Flags draw_experts(Draws& draws) {
  const int64_t groups = draws.between(1, 3), members = draws.between(1, 3);
  const int64_t top_groups = draws.between(1, groups);
  return {fmt::format("moe.experts={}", groups * members),
          fmt::format("moe.groups={}", groups),
          fmt::format("moe.top_groups={}", top_groups),
          fmt::format("moe.top_k={}", draws.between(1, top_groups * members)),
          fmt::format("moe.ffn={}", draws.between(1, 9)),
          fmt::format("moe.shared={}", draws.between(0, 2)),
          fmt::format("moe.dense_layers={}", draws.between(0, 1)),
          "moe.scoring=" + one_of(draws, {"softmax", "sigmoid"}),
          "moe.normalize=" + one_of(draws, {"true", "false"}),
          "moe.balance_loss=" + one_of(draws, {"0", "0.1"}),
          "moe.bias_rate=" + one_of(draws, {"0", "0.01", "1"})};  // At 1, the bias alone routes.
}

Flags draw_update(Draws& draws, bool has_experts) {
  Flags frozen{"", "embed_tokens.*, layers.0.*", "*, !layers.1.self_attn.*", "*_proj.weight",
               "*, !norm.weight"};
  if (has_experts) frozen.insert(frozen.end(), {"*, !*.experts.0.*", "*.experts.0.*, *.gate.*"});
  return {"optim.name=" + one_of(draws, {"muon", "muon", "adamw"}),
          "train.freeze=" + one_of(draws, {"", one_of(draws, frozen)}),
          "optim.lr_scale=" + one_of(draws, {"", "layers.1.*:0.5, *norm.weight:3"}),
          "optim.no_decay=" + one_of(draws, {"", "*.o_proj.weight"}),
          "optim.z_loss=" + one_of(draws, {"0", "0.1"})};
}

compiler::ParallelPlan draw_layout(Draws& draws, const Flags& model) {
  Layout layout{};
  const auto draw = [&](int most) {
    return static_cast<int>(draws.between(0, 1) * draws.between(0, most - 1) + 1);
  };
  do {
    layout = {static_cast<int>(draws.between(1, 4)), draw(5), draw(4), draw(4)};
  } while (layout.ranks() > 12);
  std::vector<int64_t> shares(layout.data * draws.between(0, 1));
  for (int64_t& share : shares) share = draws.between(1, 4);
  const int64_t replicate = layout.data % 2 == 0 ? draws.between(1, 2) : 1;
  int64_t expert = synthetic_config(model).model.moe.experts > 0 ? layout.data / replicate : 1;
  if (expert == 4) expert >>= draws.between(0, 2);
  const Flags rest{fmt::format("parallel.zero={}", draws.between(0, 3)),
                   fmt::format("parallel.replicate={}", replicate),
                   fmt::format("parallel.expert={}", expert),
                   "moe.capacity=" + one_of(draws, {"1", "1.25", "100"}),
                   fmt::format("parallel.shares={}", fmt::join(shares, ",")),
                   fmt::format("train.micro_batch={}", draws.between(1, 3)),
                   fmt::format("train.threads={}", layout.ranks() < 3 ? draws.between(1, 2) : 1),
                   "comm.bucket_size=" + one_of(draws, {"0", "2000", "1MiB"}),
                   "memory.recompute=" + one_of(draws, {"none", "mhc", "full"})};
  const int64_t most_chunks = (2 * synthetic_config(model).model.layers + 1) / layout.pipeline;
  const Flags schedule{
      one_of(draws, kNewerSchedules + Flags{"parallel.schedule=1f1b"}),
      fmt::format("parallel.chunks={}", std::min(most_chunks, draws.between(2, 4))),
      "parallel.slack=" + one_of(draws, {"0", "0", "1", "2"})};
  Config config = synthetic_config(model + layout.flags() + rest + schedule);
  config.ranks_per_node = draws.between(0, 4);
  return {config, layout.ranks()};
}

class DrawnLayouts : public testing::TestWithParam<int> {};

// Each seed's run changes its layout half way, as it would through a checkpoint.
TEST_P(DrawnLayouts, TrainAsOneRankDoesAtThePlannedCost) {
  const int seeds = test_device() == "cuda-emulated" ? 3 : 12;
  for (int seed = GetParam() * seeds; seed < (GetParam() + 1) * seeds && !HasFailure(); ++seed) {
    Draws draws(seed);
    Flags model = draw_model(draws);
    if (GetParam() % 2 == 1) model = model + draw_attention(draws);
    const bool has_experts = GetParam() % 4 >= 2;
    if (has_experts) model = model + draw_experts(draws);
    if (GetParam() >= 4) model = model + draw_update(draws, has_experts);
    model.push_back("train.reproducible=" + one_of(draws, {"no", "no", "yes"}));
    model.emplace_back(seed % 3 == 0 ? "comm.backend=host" : "comm.backend=auto");
    ThreadJob job;
    std::string trace = fmt::format("seed {}, {}", seed, model);
    for (const int64_t last_step : {2, 4}) {
      const compiler::ParallelPlan plan = draw_layout(draws, model);
      trace += ", " + describe(plan.config().parallel, plan.mesh().ranks()) + ", recomputing " +
               plan.config().spelling("memory.recompute");
      SCOPED_TRACE(trace);
      ASSERT_NO_THROW(job.train(plan, last_step));
      expect_planned_costs(job, plan);
    }
    SCOPED_TRACE(trace);
    ThreadJob alone;
    alone.train({synthetic_config(model + Flags{"train.reproducible=no"}), 1}, 4);
    expect_same_training(job.trajectory(), alone.trajectory());
    expect_same_first_moments(job, alone);
    EXPECT_TRUE(is_close(job.valid_loss, alone.valid_loss, 2e-5));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, DrawnLayouts, testing::Range(0, 8));

const Flags kSmall{"model.layers=2",      "model.hidden=16",      "model.heads=2",
                   "model.ffn=21",        "model.vocab=11",       "model.tie_embeddings=true",
                   "data.seq_len=9",      "data.valid=synthetic", "train.global_batch=7",
                   "train.micro_batch=2", "train.eval_tokens=18", "optim.warmup=0"};

TEST(Layouts, ResumeToTheSameBits) {
  for (size_t i = 0; i < kLayouts.size(); ++i) {
    const Flags flags = kSmall + kLayouts[i].flags() +
                        Flags{fmt::format("parallel.zero={}", i % 4),
                              i % 3 == 0 ? "model.dtype=bf16" : "model.dtype=f32"};
    SCOPED_TRACE(fmt::format("{}", flags));
    const compiler::ParallelPlan plan(synthetic_config(flags), kLayouts[i].ranks());
    expect_same_bits(ThreadJob().train(plan, 2).train(plan, 4), ThreadJob().train(plan, 4));
  }
}

TEST(Layouts, StayNearOneRankInBf16) {
  const Flags model = kSmall + Flags{"model.dtype=bf16"};
  const ThreadJob alone = ThreadJob().train({synthetic_config(model), 1}, 3);
  for (const Layout& layout : {Layout{1, 2, 2, 2}, Layout{2, 1, 1, 3}}) {
    const ThreadJob job =
        ThreadJob().train({synthetic_config(model + layout.flags()), layout.ranks()}, 3);
    EXPECT_TRUE(is_close(job.loss, alone.loss, 1e-3));
    EXPECT_TRUE(is_close(job.grad_norm, alone.grad_norm, 1e-2));
  }
}

TEST(Layouts, ValidateFewerSequencesThanRanksWithGatheredWeights) {
  ThreadJob job;
  job.train({synthetic_config(kSmall + Flags{"parallel.zero=3", "memory.poison=true"}), 5}, 2);
  EXPECT_TRUE(is_close(job.valid_loss,
                       ThreadJob().train({synthetic_config(kSmall), 1}, 2).valid_loss, 1e-6));
}

TEST(Reproducible, GivesTheSameBitsOnAnyDataRanks) {
  for (const Layout layout :
       {Layout{1, 1, 1, 1}, Layout{1, 2, 1, 1}, Layout{1, 1, 2, 1}, Layout{1, 1, 1, 2}}) {
    SCOPED_TRACE(fmt::format("{}", layout.flags()));
    const auto on = [&](int data, const Flags& flags) {
      Config config =
          synthetic_config(kSmall + layout.flags() + flags + Flags{"train.reproducible=true"});
      config.ranks_per_node = data % 4;
      return compiler::ParallelPlan(config, data * layout.ranks());
    };
    ThreadJob moved;
    moved.train(on(3, {"parallel.zero=3", "parallel.shares=1,3,2"}), 1)
        .train(on(1, {"memory.recompute=full"}), 2)
        .train(on(5, {"parallel.zero=0", "comm.bucket_size=100"}), 3)
        .train(on(4, {"parallel.zero=2", "parallel.replicate=2"}), 4);
    expect_same_bits(moved, ThreadJob().train(on(2, {}), 4));
  }
}

const Flags kSmallMixture =
    kSmall + Flags{"moe.experts=5",        "moe.ffn=6",      "moe.shared=1",
                   "moe.capacity=1",       "moe.top_k=2",    "moe.bias_rate=0.02",
                   "moe.balance_loss=0.1", "memory.poison=1"};

TEST(ExpertLayouts, ResumeToTheSameBits) {
  for (const int zero : {0, 1, 2, 3}) {
    const Flags flags =
        kSmallMixture + Flags{fmt::format("parallel.zero={}", zero), "parallel.expert=2",
                              zero % 2 == 0 ? "model.dtype=bf16" : "model.dtype=f32"};
    SCOPED_TRACE(fmt::format("{}", flags));
    const compiler::ParallelPlan plan(synthetic_config(flags), 4);
    expect_same_bits(ThreadJob().train(plan, 2).train(plan, 4), ThreadJob().train(plan, 4));
  }
}

TEST(ScheduleLayouts, ResumeToTheSameBitsWhateverTheyRecompute) {
  for (int i = 0; i < 4; ++i) {
    const auto with = [&](const Flags& more) {
      Config config = synthetic_config(
          kSmallMixture + more +
          Flags{kNewerSchedules[i % 2], "parallel.pipeline=2", "parallel.expert=2",
                "parallel.tensor=2", "train.micro_batch=1", fmt::format("parallel.zero={}", i),
                i < 2 ? "model.dtype=bf16" : "model.dtype=f32"});
      config.ranks_per_node = 3;
      return compiler::ParallelPlan(config, 8);
    };
    SCOPED_TRACE(i);
    expect_same_bits(ThreadJob()
                         .train(with({"memory.recompute=mhc"}), 1)
                         .train(with({"memory.recompute=full", "parallel.slack=1"}), 2),
                     ThreadJob().train(with({}), 2));
  }
}

TEST(ExpertLayouts, RecomputeTheSameRouting) {
  const auto with = [](const std::string& mode) {
    const Flags flags{"parallel.expert=3", "model.dtype=bf16", "memory.recompute=" + mode};
    return ThreadJob().train({synthetic_config(kSmallMixture + flags), 3}, 3);
  };
  const ThreadJob stored = with("none");
  expect_same_bits(with("mhc"), stored);
  expect_same_bits(with("full"), stored);
}

TEST(ExpertLayouts, StayNearOneRankInBf16) {
  const Flags model = kSmallMixture + Flags{"model.dtype=bf16"};
  const ThreadJob alone = ThreadJob().train({synthetic_config(model), 1}, 3);
  const ThreadJob job = ThreadJob().train(
      {synthetic_config(model + Flags{"parallel.expert=3", "parallel.tensor=2"}), 6}, 3);
  EXPECT_TRUE(is_close(job.loss, alone.loss, 1e-3));
  EXPECT_TRUE(is_close(job.grad_norm, alone.grad_norm, 2e-2));
}

TEST(Reproducible, GivesAMixtureTheSameBitsOnAnyDataRanks) {
  for (const char* dtype : {"model.dtype=f32", "model.dtype=bf16"}) {
    SCOPED_TRACE(dtype);
    const auto on = [&](int data, const Flags& flags) {
      return compiler::ParallelPlan(
          synthetic_config(kSmallMixture + flags +
                           Flags{dtype, "train.reproducible=true", "parallel.expert=2"}),
          data);
    };
    ThreadJob moved;
    moved.train(on(2, {"parallel.shares=1,3"}), 1)
        .train(on(6, {"parallel.zero=3", "memory.recompute=full"}), 2)
        .train(on(4, {"parallel.zero=2", "parallel.replicate=2"}), 3);
    expect_same_bits(moved, ThreadJob().train(on(4, {"parallel.zero=0"}), 3));
  }
}

const Flags kSteered{"optim.name=muon", "train.freeze=layers.0.self_attn.*, *.experts.1.*",
                     "optim.lr_scale=*_hc.*:10", "optim.z_loss=0.01"};

TEST(MuonLayouts, ResumeToTheSameBits) {
  for (const int zero : {0, 1, 2, 3}) {
    const Flags flags =
        kSmallMixture + kSteered +
        Flags{fmt::format("parallel.zero={}", zero), "parallel.expert=2", "parallel.tensor=2",
              "comm.bucket_size=300", zero % 2 == 0 ? "model.dtype=bf16" : "model.dtype=f32"};
    SCOPED_TRACE(fmt::format("{}", flags));
    const compiler::ParallelPlan plan(synthetic_config(flags), 8);
    expect_same_bits(ThreadJob().train(plan, 2).train(plan, 4), ThreadJob().train(plan, 4));
  }
}

TEST(Reproducible, GivesMuonTheSameBitsOnAnyDataRanks) {
  for (const int tensor : {1, 2}) {
    const auto on = [&](int data, const Flags& flags) {
      const Flags fixed{fmt::format("parallel.tensor={}", tensor), "train.reproducible=true",
                        tensor == 1 ? "model.dtype=f32" : "model.dtype=bf16"};
      return compiler::ParallelPlan(synthetic_config(kSmallMixture + kSteered + fixed + flags),
                                    data * tensor);
    };
    ThreadJob moved;
    moved.train(on(3, {"parallel.zero=3"}), 1)
        .train(on(1, {}), 2)
        .train(on(5, {"parallel.zero=0", "comm.bucket_size=100"}), 3)
        .train(on(4, {"parallel.zero=2", "parallel.replicate=2"}), 4);
    expect_same_bits(moved, ThreadJob().train(on(2, {}), 4));
  }
}

TEST(Layouts, SixtyFourRanksTrainAsOneDoes) {
  Config config = config_in(golden_config("mhc-shifted"),
                            Layout{4, 4, 2, 2}.flags() + Flags{"parallel.zero=3"});
  config.ranks_per_node = 2;
  ThreadJob job{read_arrays(config.train.init, "/")};
  expect_same_training(job.train({config, 64}, 8).trajectory(), golden_trajectory("mhc-shifted"));
}

}  // namespace
}  // namespace braid::test
