#include "braid/config/options.h"

#include "braid/base/range.h"
#include "braid/base/text.h"
#include "braid/comm/tcp/tcp_transport.h"
#include "braid/config/values.h"
#include "braid/kernels/mhc.h"

namespace braid::config {
namespace {

constexpr int64_t kMostWidth = int64_t{1} << 24;
constexpr int64_t kMostCount = 1'000'000'000'000'000;
constexpr int64_t kMostRanks = int64_t{1} << 20;
constexpr int64_t kMostExperts = 4096;
constexpr Interval kShare{Interval::Closed, 1e-6, 1e6, Interval::Closed};
constexpr Interval kPositive{Interval::Open, 0, 1e30, Interval::Closed};
constexpr Interval kAtLeastOne{Interval::Closed, 1, 1e6, Interval::Closed};
constexpr Interval kNotNegative{Interval::Closed, 0, 1e30, Interval::Closed};
constexpr Interval kFraction{Interval::Closed, 0, 1, Interval::Open};
constexpr Interval kEpsilon{Interval::Closed, 1e-30, 1, Interval::Closed};

constexpr Interval kEpochs{Interval::Closed, 0, 1e6, Interval::Closed};
constexpr Interval kTimeout{Interval::Closed, 0, comm::kNever, Interval::Closed};
constexpr Interval kFailover{Interval::Closed, comm::tcp::Timeouts::kLeastFailover, 3600,
                             Interval::Closed};

const Choices<model::ResidualForm> kResiduals{
    {"mhc", model::ResidualForm::Mhc},          {"mhc-shifted", model::ResidualForm::MhcShifted},
    {"mhc-lite", model::ResidualForm::MhcLite}, {"hc", model::ResidualForm::Hc},
    {"dhc", model::ResidualForm::Dhc},          {"plain", model::ResidualForm::Plain}};
const Choices<model::Coefficients> kCoefficients{{"dynamic", model::Coefficients::Dynamic},
                                                 {"static", model::Coefficients::Static},
                                                 {"fixed", model::Coefficients::Fixed}};
const Choices<std::optional<passes::Recompute>> kRecomputes{{"none", passes::Recompute::None},
                                                            {"mhc", passes::Recompute::Mhc},
                                                            {"full", passes::Recompute::Full},
                                                            {"auto", std::nullopt}};
const Choices<parallel::Schedule> kPipelineSchedules{
    {"1f1b", parallel::Schedule::OneFOneB},
    {"interleaved", parallel::Schedule::Interleaved},
    {"zero-bubble", parallel::Schedule::ZeroBubble}};
const Choices<model::Activation> kActivations{{"swiglu", model::Activation::Swiglu},
                                              {"geglu", model::Activation::Geglu},
                                              {"reglu", model::Activation::Reglu}};
const Choices<model::AttentionKind> kAttentions{{"gqa", model::AttentionKind::Gqa},
                                                {"mla", model::AttentionKind::Mla}};
const Choices<RopeType> kRopeTypes{{"auto", RopeType::Auto},
                                   {"default", RopeType::Default},
                                   {"llama3", RopeType::Llama3},
                                   {"yarn", RopeType::Yarn}};
const Choices<model::Scoring> kScorings{{"softmax", model::Scoring::Softmax},
                                        {"sigmoid", model::Scoring::Sigmoid}};
const Choices<Config::Comm::Backend> kCommBackends{{"auto", Config::Comm::Backend::Auto},
                                                   {"nccl", Config::Comm::Backend::Nccl},
                                                   {"host", Config::Comm::Backend::Host}};
const Choices<optim::Method> kOptimizers{{"adamw", optim::Method::AdamW},
                                         {"muon", optim::Method::Muon}};
const Choices<DType> kDTypes{{"f32", DType::F32}, {"bf16", DType::BF16}};
const Choices<data::Format> kFormats{
    {"auto", data::Format::Auto}, {"text", data::Format::Text},
    {"u16", data::Format::U16},   {"u32", data::Format::U32},
    {"llmc", data::Format::Llmc}, {"megatron", data::Format::Megatron},
    {"npy", data::Format::Npy}};
const Choices<data::Packing> kPackings{{"concat", data::Packing::Concat},
                                       {"whole", data::Packing::Whole}};
const Choices<optim::ScheduleKind> kSchedules{{"cosine", optim::ScheduleKind::Cosine},
                                              {"constant", optim::ScheduleKind::Constant},
                                              {"wsd", optim::ScheduleKind::Wsd},
                                              {"step", optim::ScheduleKind::Step}};

std::string read_milestones(const Setting& setting, std::vector<optim::Milestone>& field) {
  std::vector<std::pair<std::string, double>> factors;
  read_factors(setting, "0.8:0.316, 0.9:0.1", kNotNegative, factors);
  std::vector<std::string> spellings;
  for (const auto& [text, factor] : factors) {
    double share = 0;
    try {
      read_real({setting.key, text}, kFraction, share);
    } catch (const InputError& error) {
      throw InputError("{} is no share of the run: {}", text, error.what());
    }
    if (!field.empty() && share <= field.back().share)
      throw InputError("the shares of the run must rise, and {} follows {}", share,
                       field.back().share);
    field.push_back({share, factor});
    spellings.push_back(fmt::format("{}:{}", share, factor));
  }
  return join_list(spellings);
}

// READ(integer, 1, 8, c.model.streams) reads the setting with read_integer into config c's field.
#define READ(kind, ...) [](const Setting& s, Config& c) { return read_##kind(s, __VA_ARGS__); }
#define DERIVE(value)                                                                 \
  []([[maybe_unused]] const Config& c, [[maybe_unused]] const Surroundings& around) { \
    return fmt::format("{}", value);                                                  \
  }

std::vector<Option> make_options() {
  using enum OnResume;
  return {
      {"model.residual", "mhc", Fixed,
       "The residual path: mhc, mhc-shifted, mhc-lite, hc, dhc or plain.",
       READ(choice, kResiduals, c.model.residual)},
      {"model.vocab", "256", Fixed,
       "The vocabulary size. Text needs 256. With a tokenizer, the default is its size.",
       READ(integer, 1, kMostWidth, c.model.vocab)},
      {"model.layers", "4", Fixed, "Transformer layers, each of attention and an MLP.",
       READ(integer, 1, 1024, c.model.layers)},
      {"model.hidden", "128", Fixed,
       "The hidden size, which each stream has. Without head_dim, a multiple of twice the heads.",
       READ(integer, 2, kMostWidth, c.model.hidden)},
      {"model.heads", "4", Fixed, "Query heads.", READ(integer, 1, kMostWidth, c.model.heads)},
      {"model.kv_heads", "heads", Fixed,
       "Key and value heads; a divisor of the heads. Fewer give grouped-query attention (GQA).",
       READ(integer, 1, kMostWidth, c.model.kv_heads), DERIVE(c.model.heads)},
      {"model.head_dim", "0", Fixed, "The width of a head, which is even. 0 for hidden / heads.",
       READ(integer, 0, kMostWidth, c.model.head_dim)},
      {"model.attention", "gqa", Fixed,
       "gqa, or mla: multi-head latent attention, whose sizes are in [mla].",
       READ(choice, kAttentions, c.model.attention)},
      {"model.qk_norm", "false", Fixed, "Whether each head's queries and keys get an RMSNorm.",
       READ(flag, c.model.qk_norm)},
      {"model.qkv_bias", "false", Fixed, "Whether the query, key and value projections add a bias.",
       READ(flag, c.model.qkv_bias)},
      {"model.sliding_window", "0", Fixed,
       "The most keys that a query sees, its own included. 0 for all.",
       READ(integer, 0, kMostWidth, c.model.sliding_window)},
      {"model.full_layers", "0", Fixed, "The leading layers that have no sliding window.",
       READ(integer, 0, 1024, c.model.full_layers)},
      {"model.ffn", "8/3 of hidden, up to a multiple of 64", Fixed, "The MLP's intermediate size.",
       READ(integer, 1, kMostWidth, c.model.ffn),
       DERIVE(round_up(ceil_div(8 * c.model.hidden, 3), 64))},
      {"model.activation", "swiglu", Fixed,
       "The MLP's activation: swiglu, geglu (with the tanh form of GELU) or reglu.",
       READ(choice, kActivations, c.model.activation)},
      {"model.streams", "4", Fixed,
       "Residual streams, from 2 to 8, or to 5 for mhc-lite. plain ignores it.",
       READ(integer, kernels::kMinStreams, kernels::kMaxStreams, c.model.streams)},
      {"model.rope_theta", "10000", Fixed, "The base of the rotary position embedding (RoPE).",
       READ(real, kPositive, c.model.rope.theta)},
      {"model.rope_type", "auto", Fixed,
       "RoPE's scaling: default (none), llama3, yarn, or auto: llama3 unless rope_factor is 1.",
       READ(choice, kRopeTypes, c.model.rope.type)},
      {"model.rope_factor", "1", Fixed,
       "For RoPE scaling: what the low frequencies are divided by. 1 is off.",
       READ(real, kAtLeastOne, c.model.rope.factor)},
      {"model.rope_length", "8192", Fixed, "For RoPE scaling: the original context length.",
       READ(integer, 1, kMostWidth, c.model.rope.length)},
      {"model.rope_low", "1", Fixed,
       "For llama3: frequencies with fewer turns than this in rope_length are scaled in full.",
       READ(real, kPositive, c.model.rope.low)},
      {"model.rope_high", "4", Fixed,
       "For llama3: frequencies with more turns than this in rope_length are not scaled.",
       READ(real, kPositive, c.model.rope.high)},
      {"model.rope_beta_slow", "1", Fixed, "For yarn: what rope_low is for llama3.",
       READ(real, kPositive, c.model.rope.beta_slow)},
      {"model.rope_beta_fast", "32", Fixed, "For yarn: what rope_high is for llama3.",
       READ(real, kPositive, c.model.rope.beta_fast)},
      {"model.rope_truncate", "true", Fixed,
       "For yarn: whether the blend starts and ends at whole pairs of channels.",
       READ(flag, c.model.rope.truncate)},
      {"model.rope_attention_factor", "0", Fixed,
       "For yarn: the factor of the cosines and sines. 0 for 1 + 0.1 ln(rope_factor).",
       READ(real, kNotNegative, c.model.rope.attention_factor)},
      {"model.norm_eps", "1e-06", Fixed,
       "Added to the mean square in every RMSNorm but those of MLA's latents, which add 1e-6.",
       READ(real, kEpsilon, c.model.norm_eps)},
      {"model.tie_embeddings", "false", Fixed,
       "Whether the output head shares the embedding table.", READ(flag, c.model.tie_embeddings)},
      {"model.init_std", "0.02", Fixed,
       "The standard deviation of the initial matrices. A sublayer's last has that over sqrt(2 "
       "layers).",
       READ(real, kPositive, c.model.init_std)},
      {"model.dtype", "f32", Fixed,
       "f32, or bf16 mixed precision: bf16 activations, streams and copies of the weight matrices,"
       " with f32 master weights and accumulation.",
       READ(choice, kDTypes, c.model.dtype)},

      {"mla.q_lora_rank", "0", Fixed, "The width of the queries' latent. 0 for none.",
       READ(integer, 0, kMostWidth, c.model.mla.q_lora_rank)},
      {"mla.kv_lora_rank", "512", Fixed, "The width of the latent of the keys and values.",
       READ(integer, 1, kMostWidth, c.model.mla.kv_lora_rank)},
      {"mla.qk_nope_head_dim", "128", Fixed,
       "The channels of a head's queries and keys that RoPE leaves alone.",
       READ(integer, 1, kMostWidth, c.model.mla.qk_nope_head_dim)},
      {"mla.qk_rope_head_dim", "64", Fixed,
       "The channels that RoPE rotates, an even number. All heads share those of the keys.",
       READ(integer, 2, kMostWidth, c.model.mla.qk_rope_head_dim)},
      {"mla.v_head_dim", "128", Fixed, "The width of a head's values.",
       READ(integer, 1, kMostWidth, c.model.mla.v_head_dim)},
      {"mla.rope_interleave", "true", Fixed,
       "Whether RoPE pairs neighbouring channels, and not the two halves.",
       READ(flag, c.model.mla.rope_interleave)},
      {"mla.mscale_all_dim", "0", Fixed,
       "With RoPE scaling, the scores are multiplied by (1 + 0.1 mscale_all_dim "
       "ln(rope_factor))^2.",
       READ(real, kNotNegative, c.model.mla.mscale_all_dim)},

      {"moe.experts", "0", Fixed, "Routed experts in place of each MLP. 0 for a dense model.",
       READ(integer, 0, kMostExperts, c.model.moe.experts)},
      {"moe.top_k", "2", Fixed, "The routed experts that each token goes to.",
       READ(integer, 1, kMostExperts, c.model.moe.top_k)},
      {"moe.shared", "0", Fixed, "Shared experts, which every token goes through.",
       READ(integer, 0, kMostExperts, c.model.moe.shared)},
      {"moe.ffn", "model.ffn / (top_k + shared), up to a multiple of 16", Fixed,
       "An expert's intermediate size.", READ(integer, 1, kMostWidth, c.model.moe.ffn),
       DERIVE(round_up(ceil_div(c.model.ffn, c.model.moe.top_k + c.model.moe.shared), 16))},
      {"moe.dense_layers", "0", Fixed, "The leading layers that keep a dense MLP.",
       READ(integer, 0, 1024, c.model.moe.dense_layers)},
      {"moe.scoring", "softmax", Fixed,
       "What turns the router's logits into scores: softmax or sigmoid.",
       READ(choice, kScorings, c.model.moe.scoring)},
      {"moe.groups", "1", Fixed, "Equal groups of experts, each rated by its two best scores.",
       READ(integer, 1, kMostExperts, c.model.moe.groups)},
      {"moe.top_groups", "groups", Fixed, "The best groups, within which a token's experts lie.",
       READ(integer, 1, kMostExperts, c.model.moe.top_groups), DERIVE(c.model.moe.groups)},
      {"moe.normalize", "true", Fixed,
       "Whether the chosen experts' scores are divided by their sum.",
       READ(flag, c.model.moe.normalize)},
      {"moe.scale", "1", Fixed, "The factor of the routed experts' outputs.",
       READ(real, kPositive, c.model.moe.scale)},
      {"moe.balance_loss", "0", Fixed,
       "The weight of each layer's sequence-wise balance loss. 0 is off.",
       READ(real, kNotNegative, c.model.moe.balance_loss)},
      {"moe.bias_rate", "0", Fixed,
       "How far each step moves the router's bias against an expert's load. 0 is off.",
       READ(real, kNotNegative, c.model.moe.bias_rate)},
      {"moe.capacity", "1.25", Rounds,
       "The load of an expert rank, over the mean, for which memory is planned. A heavier load "
       "costs time, never tokens.",
       READ(real, kAtLeastOne, c.model.moe.capacity)},

      {"mhc.sinkhorn_iters", "20", Fixed, "Iterations of Sinkhorn's normalisation.",
       READ(integer, 1, 1000, c.model.mhc.sinkhorn_iters)},
      {"mhc.eps", "1e-06", Fixed, "Added to the input weights and to Sinkhorn's sums.",
       READ(real, kFraction, c.model.mhc.eps)},
      {"mhc.clamp", "0,0", Fixed, "MIN,MAX: bounds on the residual logits. 0,0 is off.",
       READ(bounds, c.model.mhc.clamp_min, c.model.mhc.clamp_max)},
      {"mhc.init_scale", "0.01", Fixed,
       "How much the mixing depends on the token at initialisation.",
       READ(real, kNotNegative, c.model.mhc.init_scale)},
      {"mhc.init_bias", "3", Fixed, "How firmly the streams are kept apart at initialisation.",
       READ(real, kNotNegative, c.model.mhc.init_bias)},
      {"mhc.pre", "dynamic", Fixed,
       "How a sublayer reads the streams: dynamic; static, the same for every token; or fixed.",
       READ(choice, kCoefficients, c.model.mhc.pre)},
      {"mhc.post", "dynamic", Fixed, "Likewise, how it writes to them.",
       READ(choice, kCoefficients, c.model.mhc.post)},
      {"mhc.res", "dynamic", Fixed, "Likewise, how it mixes them.",
       READ(choice, kCoefficients, c.model.mhc.res)},

      // Resuming compares the data's fingerprint instead of its path and format, so data may move.
      {"data.train", "", Free,
       "Files, folders or globs, with commas between; or synthetic. Required, unless a blend "
       "replaces it.",
       READ(sources, c.data.train)},
      {"data.valid", "", Free, "Validation data, given as data.train is.",
       READ(sources, c.data.valid)},
      {"data.valid_fraction", "0", Fixed,
       "Holds out this tail of data.train for validation, or of each source without its own.",
       READ(real, kFraction, c.data.valid_fraction)},
      {"data.format", "auto", Free,
       "text (a token is a byte), u16 or u32 (raw token ids), llmc, megatron, npy, or auto: by the"
       " file's header or extension.",
       READ(choice, kFormats, c.data.format)},
      {"data.seq_len", "128", Fixed, "Tokens in a sequence.",
       READ(integer, 1, kMostWidth, c.data.seq_len)},
      {"data.shuffle", "true", Fixed, "Whether each epoch has a new order.",
       READ(flag, c.data.shuffle)},
      {"data.seed", "", Fixed, "Decides the order of the data. Without it, train.seed does.",
       READ(optional_integer, 0, INT64_MAX, c.data.seed)},
      {"data.tokenizer", "", Free,
       "A folder with a Hugging Face tokenizer. Without it, that of the data, or of train.init.",
       READ(path, c.data.tokenizer)},
      {"data.document_mask", "false", Fixed,
       "Whether a token attends only within its document, whose first token is then no target.",
       READ(flag, c.data.document_mask)},
      {"data.eos", "", Fixed, "The token that ends a document, in files without an index.",
       READ(optional_integer, 0, kMostWidth, c.data.eos)},
      {"data.packing", "concat", Fixed,
       "concat joins the documents and cuts anywhere; whole never cuts one that fits a sequence, "
       "and pads.",
       READ(choice, kPackings, c.data.packing)},
      {"data.skip_steps", "", Ahead,
       "Steps whose batches are passed over, such as 101-106. The steps train on those that "
       "follow.",
       READ(ranges, "steps", 1, c.data.skip_steps)},

      {"parallel.tensor", "1", Rounds,
       "Tensor parallelism: ranks that split each weight matrix and, by sequence parallelism, the "
       "tokens between sublayers.",
       READ(integer, 1, 1 << 12, c.parallel.tensor)},
      {"parallel.context", "1", Rounds, "Context parallelism: ranks that split each sequence.",
       READ(integer, 1, 1 << 12, c.parallel.context)},
      {"parallel.pipeline", "1", Rounds,
       "Pipeline parallelism: stages that split the layers. The ranks that "
       "tensor, context and pipeline leave are data-parallel.",
       READ(integer, 1, 1 << 12, c.parallel.pipeline)},
      {"parallel.schedule", "1f1b", Rounds,
       "The pipeline's schedule: 1f1b, interleaved or zero-bubble.",
       READ(choice, kPipelineSchedules, c.parallel.schedule)},
      {"parallel.chunks", "2", Rounds,
       "Pieces of the model on each stage, under the interleaved schedule.",
       READ(integer, 1, 1 << 12, c.parallel.chunks)},
      {"parallel.slack", "0", Free,
       "Further micro-batches that a stage holds for each later stage, to hide slow transfers.",
       READ(integer, 0, 8, c.parallel.slack)},
      {"parallel.expert", "1", Rounds,
       "Expert parallelism: among how many of the data-parallel ranks the experts are divided.",
       READ(integer, 1, 1 << 12, c.parallel.expert)},
      {"parallel.zero", "1", Free,
       "The ZeRO stage. Data and context ranks shard: 0 nothing, 1 the optimizer state, 2 also the"
       " gradients, 3 also the weights.",
       READ(integer, 0, 3, c.parallel.zero)},
      {"parallel.replicate", "1", Free,
       "Hybrid sharding (HSDP): groups of data-parallel ranks, each of which shards a whole copy.",
       READ(integer, 1, kMostRanks, c.parallel.replicate)},
      {"parallel.shares", "", Free,
       "Each data-parallel rank's speed, such as 2, 2, 1. Without any, all are equal.",
       READ(reals, kShare, c.parallel.shares)},

      {"train.device", "cpu", Rounds, "cpu, or cuda, with an NVIDIA GPU for each rank.",
       READ(device, c.train.device)},
      {"train.graphs", "true", Free, "Whether a GPU replays its micro-batches as CUDA graphs.",
       READ(flag, c.train.graphs)},
      {"train.tune", "true", Rounds,
       "Whether a job on GPUs first times its kernels' candidates. train.reproducible turns it "
       "off.",
       READ(flag, c.train.tune)},
      {"train.global_batch", "16", Fixed, "Sequences in a step, over all ranks.",
       READ(integer, 1, kMostWidth, c.train.global_batch)},
      {"train.reproducible", "false", Fixed,
       "Gives the same bits on any number of data-parallel ranks.",
       READ(flag, c.train.reproducible)},
      {"train.threads", "the rank's share of its CPUs", Rounds, "Compute threads in each rank.",
       READ(integer, 1, 1024, c.train.threads), DERIVE(around.threads)},
      {"train.micro_batch",
       "256 tokens for each thread, and at least 2,048; on a GPU 8,192; fewer to fill a pipeline",
       Rounds, "The most sequences in a micro-batch. Fewer need less memory.",
       READ(integer, 1, kMostWidth, c.train.micro_batch),
       DERIVE(default_micro_batch(c, around.ranks))},
      {"train.tokens", "0", Notice, "The run's length as a budget of tokens, instead of steps.",
       READ(integer, 0, kMostCount, c.train.tokens)},
      {"train.epochs", "0", Notice, "The run's length in passes over the data, instead of steps.",
       READ(real, kEpochs, c.train.epochs)},
      {"train.flops", "0", Notice, "The run's length as a budget of model FLOPs, instead of steps.",
       READ(real, kNotNegative, c.train.flops)},
      {"train.steps", "1,000, or enough for tokens, epochs or flops", Notice, "The run's length.",
       READ(integer, 1, kMostCount, c.train.steps),
       DERIVE(c.train.tokens > 0 ? steps_for_tokens(c) : 1000)},
      {"train.seed", "1", Fixed,
       "Decides the initialisation, and by default the order of the data.",
       READ(integer, 0, INT64_MAX, c.train.seed)},
      {"train.init", "", Movable,
       "Weights to start from: a run, a checkpoint or a Hugging Face folder, which also gives the "
       "model's settings; or another HDF5 file's params.",
       READ(path, c.train.init)},
      {"train.branch", "", Movable,
       "Another run's checkpoint, whose weights, optimizer, step and place in the data to start "
       "from. It overrides train.init.",
       READ(path, c.train.branch)},
      {"train.freeze", "", Fixed,
       "Weights that are not trained: globs, with commas between. One that starts with ! takes its "
       "matches out again.",
       READ(names, c.train.freeze)},

      {"train.eval_every", "100", Free,
       "Steps between validations. The last step is always validated; 0 for that step alone.",
       READ(integer, 0, kMostCount, c.train.eval_every)},
      {"train.eval_tokens", "0", Free,
       "Validates on at most this many tokens, spread over the files, but at least one sequence. 0 "
       "for all.",
       READ(integer, 0, kMostCount, c.train.eval_tokens)},
      {"train.stop_after", "0", Free,
       "Saves and stops after this step, on the whole run's schedule. 0 for never.",
       READ(integer, 0, kMostCount, c.train.stop_after)},
      {"train.max_minutes", "0", Free,
       "Saves and stops after the step in which this job reaches that age. 0 for never.",
       READ(real, kNotNegative, c.train.max_minutes)},

      {"optim.name", "adamw", Fixed,
       "adamw, or muon: Muon for the matrices of attention, MLPs and experts, and AdamW for the "
       "rest.",
       READ(choice, kOptimizers, c.optimizer.method)},
      {"optim.lr", "0.001", Fixed, "The peak learning rate.",
       READ(real, kNotNegative, c.schedule.lr)},
      {"optim.lr_scale", "", Fixed,
       "Factors of the rate for some weights, such as *_hc.*:100, embed_tokens.*:0.5. The last "
       "match wins.",
       READ(factors, "*_hc.*:100, embed_tokens.*:0.5", kNotNegative, c.optimizer.lr_scales)},
      {"optim.min_lr", "lr / 10", Fixed, "The learning rate at the last step of cosine and wsd.",
       READ(real, kNotNegative, c.schedule.min_lr),
       DERIVE(fmt::format("{:.15g}", c.schedule.lr / 10))},
      {"optim.warmup", "20", Fixed, "Steps over which the learning rate rises to its peak.",
       READ(integer, 0, kMostCount, c.schedule.warmup)},
      {"optim.schedule", "cosine", Fixed,
       "After the warm-up: cosine, constant, wsd (warmup-stable-decay: constant, then linear "
       "decay), or step.",
       READ(choice, kSchedules, c.schedule.kind)},
      {"optim.milestones", "", Notice,
       "For step, such as 0.8:0.316, 0.9:0.1: from that share of the run, that share of optim.lr.",
       READ(milestones, c.schedule.milestones)},
      {"optim.restart", "false", Fixed,
       "Whether a branch's warm-up and schedule start at its first step.",
       READ(flag, c.schedule.restarts)},
      {"optim.decay", "steps / 10, for wsd", Notice,
       "The last steps of wsd, over which the learning rate decays.",
       READ(integer, 0, kMostCount, c.schedule.decay),
       DERIVE(c.schedule.kind == optim::ScheduleKind::Wsd ? ceil_div(c.train.steps, 10) : 0)},
      {"optim.beta1", "0.9", Fixed, "AdamW's decay of the first moment.",
       READ(real, kFraction, c.adamw.beta1)},
      {"optim.beta2", "0.95", Fixed, "AdamW's decay of the second moment.",
       READ(real, kFraction, c.adamw.beta2)},
      {"optim.eps", "1e-08", Fixed, "Added to AdamW's denominator.",
       READ(real, kEpsilon, c.adamw.eps)},
      {"optim.weight_decay", "0.1", Fixed,
       "Decoupled weight decay, for matrices; vectors do not decay.",
       READ(real, kNotNegative, c.adamw.weight_decay)},
      {"optim.no_decay", "", Fixed,
       "Further weights that do not decay, as globs like those of train.freeze.",
       READ(names, c.optimizer.no_decay)},
      {"optim.z_loss", "0", Fixed,
       "The weight of the squared logsumexp of the logits in the loss. 0 is off.",
       READ(real, kNotNegative, c.optimizer.z_loss)},
      {"optim.clip", "1", Fixed, "Gradient clipping: the largest global norm. 0 for no limit.",
       READ(real, kNotNegative, c.adamw.clip)},
      {"optim.skip_above", "0", Free,
       "A step makes no update if its gradient norm is above this many times the recent median, or "
       "is not finite. 0 is off.",
       READ(real, kNotNegative, c.optimizer.skip_above)},

      {"comm.backend", "auto", Free,
       "How GPUs talk: nccl; host, through the hosts' memory and links; or auto, which is nccl "
       "unless ranks share a GPU or have backup NICs.",
       READ(choice, kCommBackends, c.comm.backend)},
      {"comm.interface", "", Free, "The primary NIC's name on every host, such as ib0.",
       READ(name, c.comm.interface)},
      {"comm.backup_interface", "", Free,
       "A second NIC. Links between hosts then use TCP, and survive the loss of either.",
       READ(name, c.comm.backup_interface)},
      {"comm.rank_table", "RANK_TABLE_FILE, if comm.interface is not set", Free,
       "An HCCL rank table, whose addresses replace interface and backup_interface.",
       READ(path, c.comm.rank_table),
       DERIVE(quote(c.comm.interface.empty() ? environment("RANK_TABLE_FILE") : ""))},
      {"comm.use_backup", "", Free, "Ranks whose links start on the backup NIC, such as 0, 8-15.",
       READ(ranges, "ranks", 0, c.comm.use_backup)},
      {"comm.timeout", "1800", Free,
       "Seconds to wait for another rank before the run fails. 0 for ever.",
       READ(real, kTimeout, c.comm.timeout)},
      {"comm.failover_timeout", "5", Free,
       "Seconds of silence after which a link moves to its other NIC.",
       READ(real, kFailover, c.comm.failover_timeout)},
      {"comm.bucket_size", "16777216", Free,
       "Bytes of gradients in a bucket, which one collective reduces, such as 16MiB.",
       READ(bytes, c.comm.bucket_size)},

      {"memory.limit", "0", Free,
       "The most device memory for each rank, such as 2GiB. 0 for no limit.",
       READ(bytes, c.memory.limit)},
      {"memory.recompute", "auto", Free,
       "Activation recomputation: none, mhc, full, or auto for the cheapest that fits.",
       READ(choice, kRecomputes, c.memory.recompute)},
      {"memory.poison", "false", Free, "For debugging: fills the arena's dead bytes with NaNs.",
       READ(flag, c.memory.poison)},

      {"checkpoint.every", "500", Free,
       "Steps between checkpoints. There is also one at the end; 0 for none at all.",
       READ(integer, 0, kMostCount, c.checkpoint.every)},
      {"checkpoint.every_minutes", "0", Free,
       "Also saves once the last checkpoint is this old, even if every is 0. 0 for never.",
       READ(real, kNotNegative, c.checkpoint.every_minutes)},
      {"checkpoint.keep", "3", Free, "How many of the newest checkpoints stay. 0 for all.",
       READ(integer, 0, kMostCount, c.checkpoint.keep)},
      {"checkpoint.keep_every", "0", Free,
       "Multiples of this step are saved, and never deleted. 0 for none.",
       READ(integer, 0, kMostCount, c.checkpoint.keep_every)},
      {"checkpoint.keep_spikes", "3", Free,
       "For how many spikes the last checkpoint before it also stays. 0 for none.",
       READ(integer, 0, 100, c.checkpoint.keep_spikes)},

      {"run.dir", "runs/NAME for NAME.ini, in the working directory", Free,
       "The run's folder. If it holds a checkpoint, the run resumes.", READ(path, c.run.dir),
       DERIVE(quote("runs/" + around.config_file.stem().string()))},
      {"run.trace", "", Free, "Steps to record in trace.json, such as 2, 10-12.",
       READ(ranges, "steps", 1, c.run.trace)},
      {"run.trace_ranks", "", Free, "The ranks to record, such as 0, 8-15. Without any, all.",
       READ(ranges, "ranks", 0, c.run.trace_ranks)},
      {"run.dump", "", Free, "Tensors to write to dump/, by name or glob, with commas between.",
       READ(names, c.run.dump)},
      {"run.dump_steps", "", Free,
       "The steps at which to write run.dump's tensors. Without any, the last.",
       READ(ranges, "steps", 1, c.run.dump_steps)},
      {"run.tensorboard", "false", Free, "Also writes the metrics to tensorboard/, as events.",
       READ(flag, c.run.tensorboard)},
  };
}

Config::Source& source_named(Config& config, const std::string& name) {
  std::vector<Config::Source>& blend = config.data.blend;
  return !blend.empty() && blend.back().name == name ? blend.back()
                                                     : blend.emplace_back(Config::Source{name});
}

}  // namespace

std::vector<Option> options_of_source(const std::string& name) {
#define READ_SOURCE(kind, ...)                      \
  [name](const Setting& s, Config& c) {             \
    Config::Source& source = source_named(c, name); \
    return read_##kind(s, __VA_ARGS__);             \
  }
  const Config::Source named{name};
  return {{named.key("train"), "", OnResume::Free,
           "One source of a blend, in the section [source NAME], given as data.train is.",
           READ_SOURCE(sources, source.train)},
          {named.key("valid"), "", OnResume::Free, "The source's validation data.",
           READ_SOURCE(sources, source.valid)},
          {named.key("weight"), "1", OnResume::Fixed,
           "The source's share of the sequences, relative to the others'. With 0, it is only "
           "validated.",
           READ_SOURCE(real, kNotNegative, source.weight)}};
}

std::string Option::section() const {
  const std::string source = source_in(key);
  return source.empty() ? key.substr(0, key.find('.')) : "source " + source;
}

std::string read_device(const Setting& setting, backend::DeviceKind& device) {
  // Only a build with tests has the emulator, so no message offers it.
  if (lowercase(unquote(setting.value)) == "cuda-emulated") {
    device = backend::DeviceKind::CudaEmulated;
    return "cuda-emulated";
  }
  const Choices<backend::DeviceKind> devices{{"cpu", backend::DeviceKind::Cpu},
                                             {"cuda", backend::DeviceKind::Cuda}};
  return read_choice(setting, devices, device);
}

int64_t default_micro_batch(const Config& config, int64_t ranks) {
  constexpr int64_t kMicroBatchesPerStage = 4;  // Then a pipeline is busy four fifths of the time.
  const int64_t tokens =
      config.uses_gpus() ? 8192 : std::max<int64_t>(2048, 256 * config.train.threads);
  const int64_t usual = ceil_div(tokens, config.data.seq_len);
  const int64_t stages = config.parallel.pipeline;
  if (stages == 1) return usual;
  // A reproducible run's micro-batch size must not depend on the ranks.
  const int64_t data =
      config.train.reproducible ? 1 : ceil_div(ranks, config.parallel.model_ranks());
  return std::clamp<int64_t>(config.train.global_batch / (data * stages * kMicroBatchesPerStage), 1,
                             usual);
}

const std::vector<Option>& options() {
  static const std::vector<Option> table = make_options();
  return table;
}

std::vector<Option> options_with(const std::vector<std::string>& sources) {
  const std::vector<Option>& table = options();
  const auto after_data = std::ranges::find(table, "parallel", &Option::section);
  std::vector<Option> all(table.begin(), after_data);
  for (const std::string& name : sources)
    std::ranges::move(options_of_source(name), std::back_inserter(all));
  all.insert(all.end(), after_data, table.end());
  return all;
}

int64_t steps_for_tokens(const Config& config) {
  return ceil_div(config.train.tokens, config.batch_tokens());
}

}  // namespace braid::config
