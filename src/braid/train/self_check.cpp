#include "braid/train/self_check.h"

#include <cmath>

#include "braid/comm/topology/interfaces.h"
#include "braid/train/datasets.h"
#include "braid/train/single_rank_engine.h"

namespace braid::train {
namespace {

/// A tiny model whose sizes take the same kernel paths as the config's, and whose mixing matters.
Config miniature_of(const Config& config) {
  const auto like = [](int64_t size, int64_t small) { return size % 8 == 0 ? small : small - 3; };
  Config tiny;
  tiny.model = config.model;
  tiny.model.layers = 1;
  // In fewer channels, the roundings of bf16 would not even out.
  const int64_t head_dim = tiny.model.head_dim = config.model.key_width();
  tiny.model.heads = 2 * ceil_div(32, head_dim);
  tiny.model.hidden = tiny.model.heads * head_dim;
  tiny.model.kv_heads = tiny.model.heads / (config.model.kv_heads == config.model.heads ? 1 : 2);
  tiny.model.ffn = like(config.model.ffn, 48);
  tiny.model.vocab = like(config.model.vocab, 40);
  tiny.model.is_widened = false;
  tiny.model.init_std = model::Parameters::kDeviation;
  tiny.model.sliding_window = std::min<int64_t>(config.model.sliding_window, 40);
  tiny.model.full_layers = 0;
  tiny.model.mla.q_lora_rank = std::min<int64_t>(config.model.mla.q_lora_rank, 32);
  tiny.model.mla.kv_lora_rank = 32;
  // Every token takes every expert, since a rounding could change a choice.
  const model::MoeConfig& moe = config.model.moe;
  tiny.model.moe = {.experts = std::min<int64_t>(moe.experts, 2),
                    .top_k = std::min<int64_t>(moe.experts, 2),
                    .ffn = like(moe.ffn, 24),
                    .shared = std::min<int64_t>(moe.shared, 1),
                    .scoring = moe.scoring,
                    .normalize = moe.normalize,
                    .balance_loss = moe.balance_loss};
  tiny.model.mhc.init_scale = tiny.model.mhc.init_bias = 1;
  // At a kink, one rounding would switch a gradient on or off.
  tiny.model.mhc.clamp_min = tiny.model.mhc.clamp_max = 0;
  if (tiny.model.activation == model::Activation::Reglu)
    tiny.model.activation = model::Activation::Swiglu;
  tiny.data = {
      .train = {"synthetic"}, .seq_len = 72, .document_mask = config.data.document_mask, .eos = 0};
  tiny.spellings["data.train"] = "synthetic";
  tiny.train = {.device = config.train.device,
                .global_batch = 2,
                .micro_batch = 2,
                .steps = 2,
                .threads = 1,
                .reproducible = config.train.reproducible,
                .graphs = config.train.graphs};
  tiny.comm.bucket_size = int64_t{1} << 24;
  tiny.schedule = {.kind = optim::ScheduleKind::Constant, .lr = 0.02};
  tiny.optimizer = {.method = optim::Method::AdamW, .z_loss = config.optimizer.z_loss};
  // With so large an epsilon, an update follows its gradient, and not the sign of its noise.
  tiny.adamw = {.beta1 = 0.5, .beta2 = 0.9, .eps = 0.1, .weight_decay = 0.1, .clip = 1};
  return tiny;
}

/// The losses, the gradient norms, and every tensor of a checkpoint.
using NamedValues = std::vector<std::pair<std::string, std::vector<float>>>;

/// With the usual initialisation, attention would be all but uniform, and hide its mistakes.
void magnify_matrices(Engine& engine) {
  for (const checkpoint::Shard& shard : engine.weights()) {
    if (shard.shape.size() != 2) continue;
    std::vector<float> values =
        engine.device().download<float>(shard.address, size_of(shard.shape));
    const double factor = 1 / (model::Parameters::kDeviation * std::sqrt(columns_of(shard.shape)));
    for (float& value : values) value *= static_cast<float>(factor);
    engine.device().upload(values, shard.address);
  }
  engine.sync_parameters();
}

NamedValues train_miniature(const Config& config, backend::Backend& backend) {
  const Datasets data = open_datasets(config);
  SingleRankEngine single(config, backend);
  magnify_matrices(single.engine);
  NamedValues results{{"the loss", {}}, {"the gradient norm", {}}};
  for (int64_t step = 1; step <= config.train.steps; ++step) {
    const telemetry::StepResult result = single.engine.train(data.train, step, 0);
    results[0].second.push_back(static_cast<float>(result.loss));
    results[1].second.push_back(static_cast<float>(result.grad_norm));
  }
  for (const checkpoint::Shard& shard : single.engine.state()) {
    results.emplace_back(shard.path,
                         backend.device().download<float>(shard.address, size_of(shard.shape)));
  }
  return results;
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - (b.empty() ? 0 : b[i]), 2);
  return std::sqrt(squares);
}

/// Checks the kernels that the miniature never runs, or whose small faults a bf16 step would hide.
void check_further_kernels(const Config& config, backend::Backend& gpu) {
  const model::ModelConfig& model = config.model;
  const int64_t head_dim = model.key_width();
  check::KernelCases cases;
  if (model.has_experts(model.layers - 1))
    cases = check::router_cases(model.moe.experts, model.moe.top_k);
  if (config.parallel.tensor > 1) cases.push_back(check::logsumexp_case());
  if (config.optimizer.method == optim::Method::Muon)
    cases.push_back(check::muon_case(config.model.dtype));
  if (model.dtype == DType::BF16 && head_dim % 8 == 0) {
    // Each of attention's tilings is a kernel of its own, and a narrow head has only one.
    check::add_candidates(cases,
                          check::attention_case(DType::BF16, std::min<int64_t>(head_dim, 192),
                                                std::min<int64_t>(model.value_width(), 128),
                                                std::min<int64_t>(model.sliding_window, 100)),
                          head_dim > 32 ? check::kAttentionCandidates : 1);
  }
  compare_kernels(gpu, config.target(), cases, /*repeats=*/false,
                  [](const auto& one, const auto& run) {
                    const std::string fault = run().fault;
                    if (!fault.empty()) throw WrongDevice("in {}, {}", one.kernel, fault);
                  });
}

}  // namespace

void compare_kernels(backend::Backend& backend, const kernels::Target& target,
                     const check::KernelCases& cases, bool repeats,
                     const cluster::VisitCase& visit) {
  const std::unique_ptr<backend::Backend> cpu = backend::open(backend::DeviceKind::Cpu);
  const std::unique_ptr<Stream> stream = backend.make_compute_stream(target.threads);
  const std::unique_ptr<Stream> cpu_stream = cpu->make_compute_stream(1);
  check::CaseRunner runner(backend, target, *stream);
  check::CaseRunner reference(*cpu, backend::target_of(backend::DeviceKind::Cpu, DType::F32, 1),
                              *cpu_stream);
  for (const check::KernelCase& one : cases)
    visit(one, [&] { return compare(one, runner, reference, repeats); });
}

double check_miniature_step(const Config& config, backend::Backend& backend) {
  // Some gradients are zero but for rounding, so no tensor counts as shorter than this. The whole
  // gradient is clipped to a length of 1.
  constexpr double kLeastLength = 1e-2;
  const double tolerance = config.model.dtype == DType::BF16 ? 0.1 : 1e-3;
  Config tiny = miniature_of(config);
  const NamedValues actual = train_miniature(tiny, backend);
  tiny.train.device = backend::DeviceKind::Cpu;
  const NamedValues wanted = train_miniature(tiny, *backend::open(tiny.train.device));

  double worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const auto& [name, values] = wanted[i];
    const double error =
        distance(actual[i].second, values) / std::max(distance(values, {}), kLeastLength);
    if (!(error <= tolerance))
      throw WrongDevice("in a miniature step, {} differs from the CPU's by {:.3g}%", name,
                        100 * error);
    worst = std::max(worst, error / tolerance);
  }
  return worst;
}

std::unique_ptr<backend::Backend> open_checked_device(const Config& config, int local_rank) {
  if (!config.uses_gpus()) return backend::open(config.train.device);
  const std::string& kind = config.spellings.at("train.device");
  return blaming(fmt::format("train.device = {} on {}", kind, comm::host_name()), [&] {
    std::unique_ptr<backend::Backend> gpu = backend::open(config.train.device, local_rank);
    try {
      // The far tighter tolerance of f32 finds small faults in the code that both dtypes share.
      Config in_f32 = config;
      in_f32.model.dtype = DType::F32;
      check_miniature_step(in_f32, *gpu);
      if (config.model.dtype != DType::F32) check_miniature_step(config, *gpu);
      check_further_kernels(config, *gpu);
    } catch (const WrongDevice& error) {
      throw Error(
          "Braid will not use this {}, since {}; 'braid check --device {}' "
          "names the kernel",
          gpu->device().name(), error.what(), kind);
    }
    return gpu;
  });
}

}  // namespace braid::train
