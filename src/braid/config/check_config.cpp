// Checks that involve several keys together, or the configs of several ranks.

#include <set>

#include "braid/base/error.h"
#include "braid/config/options.h"
#include "braid/config/weight_groups.h"
#include "braid/data/skipped_batches.h"
#include "braid/model/permutations.h"

namespace braid::config {

namespace {

/// Shows a key with its value, and where that was given.
using Shown = std::function<std::string(const std::string& key)>;

void check_attention(const model::ModelConfig& m, const Shown& shown) {
  if (m.is_latent()) {
    for (const auto& [key, is_set] :
         {std::pair("model.qk_norm", m.qk_norm), std::pair("model.qkv_bias", m.qkv_bias)}) {
      if (is_set)
        throw InputError("{} is for gqa, and not for {}", shown(key), shown("model.attention"));
    }
  } else if (m.head_dim == 0 && m.hidden % (2 * m.heads) != 0) {
    throw InputError("{} must be a multiple of twice {}: RoPE needs heads of even width",
                     shown("model.hidden"), shown("model.heads"));
  }
  if (m.rope_width() % 2 != 0) {
    throw InputError("{} must be even: RoPE rotates pairs of channels",
                     shown(m.is_latent() ? "mla.qk_rope_head_dim" : "model.head_dim"));
  }
  if (m.heads % m.key_heads() != 0)
    throw InputError("{} must be a multiple of {}", shown("model.heads"), shown("model.kv_heads"));
}

void check_rope(const Rope& rope, const Shown& shown) {
  if (rope.factor == 1) return;
  if (rope.type == RopeType::Default)
    throw InputError("{} has no use for {}", shown("model.rope_type"), shown("model.rope_factor"));
  if (rope.type != RopeType::Yarn) {
    if (rope.low < rope.high) return;
    throw InputError("{} must be below {}", shown("model.rope_low"), shown("model.rope_high"));
  }
  if (rope.beta_slow > rope.beta_fast) {
    throw InputError("{} must not exceed {}", shown("model.rope_beta_slow"),
                     shown("model.rope_beta_fast"));
  }
  if (rope.theta <= 1)
    throw InputError("{} needs {} to be above 1", shown("model.rope_type"),
                     shown("model.rope_theta"));
}

void check_experts(const Config& c, const Shown& shown) {
  const model::MoeConfig& moe = c.model.moe;
  if (!c.model.has_experts(c.model.layers - 1)) {
    if (c.parallel.expert == 1) return;
    throw InputError("{} divides experts, but with {} there are none", shown("parallel.expert"),
                     shown(moe.experts == 0 ? "moe.experts" : "moe.dense_layers"));
  }
  if (moe.top_k > moe.experts)
    throw InputError("{} must not exceed {}", shown("moe.top_k"), shown("moe.experts"));
  if (moe.experts % moe.groups != 0)
    throw InputError("{} must be a multiple of {}", shown("moe.experts"), shown("moe.groups"));
  if (moe.top_groups > moe.groups)
    throw InputError("{} must not exceed {}", shown("moe.top_groups"), shown("moe.groups"));
  if (const int64_t eligible = moe.experts / moe.groups * moe.top_groups; moe.top_k > eligible) {
    throw InputError("{} exceeds the {} experts in {} of {}", shown("moe.top_k"), eligible,
                     shown("moe.top_groups"), shown("moe.groups"));
  }
  if (c.train.reproducible && moe.bias_rate > 0 && c.batch_tokens() > int64_t{1} << 24) {
    throw InputError(
        "{} with {} needs exact loads, which f32 holds for at most 16,777,216 tokens in a step; "
        "lower {}",
        shown("train.reproducible"), shown("moe.bias_rate"), shown("train.global_batch"));
  }
}

void warn_of_unused_model_keys(const Config& config, std::vector<std::string>& warnings) {
  for (const auto& [prefix, lack] :
       {std::pair("moe.", "without moe.experts"),
        std::pair("mla.", "without model.attention = mla"),
        std::pair("model.head_dim", "with model.attention = mla"),
        std::pair("model.full_layers", "without model.sliding_window")}) {
    for (const Option& option : options()) {
      if (!option.key.starts_with(prefix) || option.derive || option.key == "moe.capacity" ||
          !ignores(config, option.key) || config.spelling(option.key) == option.fallback)
        continue;
      warnings.push_back(fmt::format("{} does nothing {}", option.key, lack));
      break;
    }
  }
  const model::ModelConfig& m = config.model;
  if (m.rope.factor == 1 && (m.rope.type == RopeType::Yarn || m.rope.type == RopeType::Llama3) &&
      m.rope.attention_factor == 0)
    warnings.emplace_back("model.rope_type does nothing without a model.rope_factor above 1");
  if (m.moe.experts > 0 && m.moe.groups > 1 && m.moe.top_groups == m.moe.groups)
    warnings.emplace_back("moe.groups does nothing without a lower moe.top_groups");
}

/// More than the rows of all the model's matrices.
double most_channels(const model::ModelConfig& m) {
  const int64_t heads = m.heads * (m.key_width() + m.value_width());
  const int64_t experts = (m.moe.experts + m.moe.shared) * m.moe.ffn;
  return static_cast<double>(m.layers * (24 * m.hidden + 4 * (heads + m.ffn + experts)) +
                             2 * m.vocab);
}

void check_data(const Config& c, const Shown& shown) {
  if (!c.data.valid.empty() && c.data.valid_fraction > 0) {
    throw InputError(
        "{} and {} both give validation data; keep one, as with --data.valid_fraction=0",
        shown("data.valid"), shown("data.valid_fraction"));
  }
  if (c.data.eos >= c.model.vocab)
    throw InputError("{} is outside {}", shown("data.eos"), shown("model.vocab"));
  double skipped = 0;
  for (const Range steps : c.data.skip_steps) skipped += static_cast<double>(steps.size());
  if (skipped * static_cast<double>(c.batch_tokens()) > 1e18)
    throw InputError("{} passes over more tokens than Braid can count", shown("data.skip_steps"));
  if (c.data.blend.empty()) return;
  double weights = 0;
  for (const Config::Source& source : c.data.blend) {
    weights += source.weight;
    if (source.train.empty() && (source.weight > 0 || source.valid.empty())) {
      throw InputError("{} is not set, for {}; a source that is only validated has weight 0",
                       source.key("train"), shown(source.key("weight")));
    }
  }
  if (weights == 0) throw InputError("every source has the weight 0, so none is trained on");
  if (!c.data.train.empty() || !c.data.valid.empty()) {
    throw InputError("{} and [source {}] both give data; a blend has it in its sources",
                     shown(c.data.train.empty() ? "data.valid" : "data.train"),
                     c.data.blend[0].name);
  }
}

void check_update(const Config& c, const Shown& shown) {
  if (c.schedule.min_lr > c.schedule.lr && !ignores(c, "optim.min_lr")) {
    throw InputError("{} must not exceed {}", shown("optim.min_lr"), shown("optim.lr"));
  }
  if (c.schedule.kind == optim::ScheduleKind::Wsd && c.schedule.decay == 0) {
    throw InputError("{} needs some steps to fall over, not {}", shown("optim.schedule"),
                     shown("optim.decay"));
  }
  if (c.schedule.kind == optim::ScheduleKind::Step && c.schedule.milestones.empty()) {
    throw InputError("{} needs optim.milestones, such as 0.8:0.316, 0.9:0.1",
                     shown("optim.schedule"));
  }
  if (c.optimizer.skip_above > 0 && c.optimizer.skip_above <= 1) {
    throw InputError(
        "{} is a multiple of the median gradient norm, so it must be above 1, or 0 for off",
        shown("optim.skip_above"));
  }
}

/// The streams start as copies, and some ablations leave nothing that could set them apart.
std::string why_streams_stay_equal(const model::ModelConfig& model) {
  using enum model::ResidualForm;
  constexpr model::Coefficients kFixed = model::Coefficients::Fixed;
  const bool is_constrained = model.residual != Hc && model.residual != Dhc;
  if (model.residual == Plain) return "";
  if (model.mhc.post == kFixed && (is_constrained || model.mhc.res == kFixed))
    return "mhc.post = fixed, with a mixing whose columns add up to 1,";
  if (model.mhc.pre == kFixed && model.is_widened && model.residual != Dhc)
    return "mhc.pre = fixed, in a widened model,";
  return "";
}

}  // namespace

void check_together(const Config& c, const Settings& given) {
  const auto shown = [&](const std::string& key) {
    const auto found = given.find(key);
    return fmt::format("{} = {} ({})", key, c.spellings.at(key),
                       found == given.end() ? "the default" : found->second.origin);
  };

  if (c.run.dir.empty()) throw InputError("{}: give it a folder", shown("run.dir"));
  check_attention(c.model, shown);
  check_rope(c.model.rope, shown);
  check_experts(c, shown);
  if (c.model.residual == model::ResidualForm::MhcLite && c.model.streams > 5) {
    throw InputError("{} weighs every permutation of the streams, so {} must be at most 5",
                     shown("model.residual"), shown("model.streams"));
  }
  const auto is_fixed = [](model::Coefficients kind) { return kind == model::Coefficients::Fixed; };
  if (!ignores(c, "mhc.pre") && is_fixed(c.model.mhc.pre) && is_fixed(c.model.mhc.post) &&
      is_fixed(c.model.mhc.res)) {
    throw InputError("{}, {} and {} keep all streams equal; that is model.residual = plain",
                     shown("mhc.pre"), shown("mhc.post"), shown("mhc.res"));
  }
  if (c.run.tensorboard && !BRAID_HAS_PROTOZERO) {
    throw InputError("{}: this Braid was built without protozero; install it and build again",
                     shown("run.tensorboard"));
  }
  check_data(c, shown);
  if (!c.comm.rank_table.empty() && !c.comm.interface.empty()) {
    throw InputError("{} and {} both give addresses; keep one", shown("comm.rank_table"),
                     shown("comm.interface"));
  }
  if (c.comm.interface.empty() && !c.comm.backup_interface.empty()) {
    throw InputError("{} needs comm.interface, the NIC that it stands in for",
                     shown("comm.backup_interface"));
  }
  if (c.comm.backend == Config::Comm::Backend::Nccl && !c.uses_gpus())
    throw InputError("{} connects GPUs, but {}", shown("comm.backend"), shown("train.device"));
  if (c.comm.backend == Config::Comm::Backend::Nccl && !c.comm.backup_interface.empty()) {
    throw InputError("{} cannot fail over to {}; only comm.backend = host has backup NICs",
                     shown("comm.backend"), shown("comm.backup_interface"));
  }
  if (c.train.tokens > 0 && c.train.steps != steps_for_tokens(c)) {
    throw InputError("{} and {} both give the run's length; keep one", shown("train.steps"),
                     shown("train.tokens"));
  }
  std::vector<std::string> lengths;
  for (const char* key : {"train.tokens", "train.epochs", "train.flops"}) {
    if (c.spellings.at(key) != "0") lengths.push_back(shown(key));
  }
  if (lengths.size() > 1)
    throw InputError("{} and {} both give the run's length; keep one", lengths[0], lengths[1]);
  check_update(c, shown);
  // Far beyond any machine, and low enough that no count of bytes overflows.
  const int64_t micro_tokens = std::min(c.train.micro_batch, c.train.global_batch) * c.data.seq_len;
  const int64_t columns =
      std::max({c.model.hidden, c.model.mla.q_lora_rank, c.model.mla.kv_lora_rank, micro_tokens});
  if (most_channels(c.model) * static_cast<double>(columns) > 2e16) {
    throw InputError("{}, {}, {}, {} and {} make a larger model than Braid can count",
                     shown("model.layers"), shown("model.hidden"), shown("model.ffn"),
                     shown("model.vocab"), shown("data.seq_len"));
  }
  if (static_cast<double>(c.batch_tokens()) * static_cast<double>(c.train.steps) > 1e18 ||
      c.batch_tokens() > INT32_MAX) {
    throw InputError("{}, {} and {} make more tokens than Braid can count",
                     shown("train.global_batch"), shown("data.seq_len"), shown("train.steps"));
  }
  check_weight_globs(c, shown);
}

std::vector<std::string> warnings_about(const Config& config) {
  std::vector<std::string> warnings = config.warnings;
  warn_of_unused_model_keys(config, warnings);
  if (config.schedule.warmup > config.train.steps) {
    warnings.push_back(fmt::format("optim.warmup is {} steps, so this run never reaches optim.lr",
                                   config.schedule.warmup));
  }
  if (!config.schedule.milestones.empty() && ignores(config, "optim.milestones"))
    warnings.emplace_back("optim.milestones does nothing without optim.schedule = step");
  if (config.parallel.chunks > parallel::Options().chunks && ignores(config, "parallel.chunks"))
    warnings.emplace_back("parallel.chunks does nothing without parallel.schedule = interleaved");
  if (config.schedule.restarts && config.train.branch.empty())
    warnings.emplace_back("optim.restart does nothing without train.branch");
  for (const auto& [key, listed] : {std::pair("data.skip_steps", config.data.skip_steps),
                                    std::pair("run.trace", config.run.trace),
                                    std::pair("run.dump_steps", config.run.dump_steps)}) {
    for (const Range steps : listed) {
      const int64_t last = key == std::string_view("data.skip_steps")
                               ? data::SkippedBatches(listed).batch_of(config.train.steps)
                               : config.train.steps;
      if (steps.begin <= last) continue;
      warnings.push_back(
          fmt::format("{} lists step {}, which this run never reaches", key, steps.begin));
    }
  }
  const model::MhcConfig& mhc = config.model.mhc;
  if (config.model.residual == model::ResidualForm::MhcLite && mhc.clamp_min < mhc.clamp_max &&
      mhc.clamp_min > model::permutation_bias(1)) {
    warnings.push_back(fmt::format(
        "mhc-lite starts most logits at {}, below mhc.clamp, where they get no gradient",
        model::permutation_bias(1)));
  }
  if (const std::string cause = why_streams_stay_equal(config.model); !cause.empty())
    warnings.push_back(cause +
                       " keeps all streams equal, so the model computes as a plain one does");
  const model::MoeConfig& moe = config.model.moe;
  if (moe.experts > 0 && moe.dense_layers >= config.model.layers)
    warnings.emplace_back("moe.dense_layers covers every layer, so the model has no experts");
  if (moe.experts > 1 && moe.top_k == 1 && moe.normalize) {
    warnings.emplace_back(
        "with moe.top_k = 1, moe.normalize makes every weight 1, so the loss cannot train the "
        "router");
  }
  if (config.data.eos && !config.data.uses_documents())
    warnings.emplace_back(
        "data.eos does nothing without data.document_mask or data.packing = whole");
  if (config.run.dump.empty() && !config.run.dump_steps.empty())
    warnings.emplace_back("run.dump_steps is set, but run.dump names no tensor");
  return warnings;
}

void check_same_job(const Config& config, int rank, const std::string& first_ranks) {
  const std::set<std::string> local{"data.tokenizer", "comm.interface", "comm.backup_interface",
                                    "comm.rank_table"};
  for (const Setting& setting : parse_ini(first_ranks, "rank 0's config")) {
    const std::string own = config.spelling(setting.key);
    if (own == setting.value || local.contains(setting.key) || names_data(setting.key)) continue;
    throw InputError(
        "{} is {} on rank {}, and {} on rank 0; all ranks need the same config and flags",
        setting.key, own, rank, setting.value);
  }
}

bool ignores(const Config& config, std::string_view key) {
  const model::ResidualForm form = config.model.residual;
  if (key == "model.streams" || key.starts_with("mhc.")) {
    const bool is_of_mhc = key == "mhc.eps" || key == "mhc.clamp" || key == "mhc.init_bias";
    return form == model::ResidualForm::Plain || (form == model::ResidualForm::Dhc && is_of_mhc) ||
           (key == "mhc.sinkhorn_iters" && !model::runs_sinkhorn(form));
  }
  const model::ModelConfig& m = config.model;
  if (key.starts_with("mla.")) return !m.is_latent();
  if (key == "model.kv_heads" || key == "model.head_dim") return m.is_latent();
  if (key == "model.full_layers") return m.sliding_window == 0;
  if (key == "parallel.schedule" || key == "parallel.slack") return config.parallel.pipeline == 1;
  if (key == "parallel.chunks") return config.parallel.schedule != parallel::Schedule::Interleaved;
  if (key == "moe.capacity") return config.parallel.expert == 1;
  if (key.starts_with("moe.")) return key != "moe.experts" && m.moe.experts == 0;
  if (key == "model.rope_length") return m.rope.factor == 1;
  if (key == "model.rope_low" || key == "model.rope_high")
    return m.rope.factor == 1 || m.rope.type == RopeType::Yarn;
  if (key.starts_with("model.rope_beta_") || key == "model.rope_truncate" ||
      key == "model.rope_attention_factor")
    return m.rope.type != RopeType::Yarn;
  if (key == "train.graphs") return !config.uses_gpus();
  if (key == "train.tune") return !config.uses_gpus() || config.train.reproducible;
  if (key == "data.eos") return !config.data.uses_documents();
  if (key == "data.seed") return !config.data.shuffle;
  const optim::ScheduleKind kind = config.schedule.kind;
  if (key == "optim.decay") return kind != optim::ScheduleKind::Wsd;
  if (key == "optim.milestones") return kind != optim::ScheduleKind::Step;
  return key == "optim.min_lr" &&
         (kind == optim::ScheduleKind::Constant || kind == optim::ScheduleKind::Step);
}

}  // namespace braid::config
