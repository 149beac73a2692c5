#include "braid/tools/bench/step.h"

#include <cmath>
#include <list>

#include "braid/config/parameter_counts.h"
#include "braid/tools/bench/roofline_probe.h"
#include "braid/tools/bench/timing.h"
#include "braid/train/datasets.h"
#include "braid/train/single_rank_engine.h"

namespace braid::bench {
namespace {

using kernels::transposed;
using kernels::View;
using kernels::Write;

using model::ResidualForm;

constexpr std::array<std::tuple<const char*, ResidualForm, bool>, 5> kVariants{
    {{"plain", ResidualForm::Plain, false},
     {"mhc", ResidualForm::Mhc, false},
     {"mhc-shifted", ResidualForm::MhcShifted, false},
     {"mhc-lite", ResidualForm::MhcLite, false},
     {"mhc, geglu", ResidualForm::Mhc, true}}};

/// The three matmuls (forward, wgrad and dgrad) of each weight matrix, with nothing between them.
/// All share a few buffers, so they find more in cache than they do in a real step.
class WeightMatmuls {
 public:
  WeightMatmuls(const Config& config, RandomTensors& tensors)
      : dtype_(config.model.dtype), tensors_(tensors) {
    const model::ModelConfig& model = config.model;
    for (const model::WeightInfo& weight : model::list_weights(model)) {
      const bool is_only_looked_up = weight.name == "embed_tokens.weight" && !model.tie_embeddings;
      if (weight.shape.size() != 2 || weight.is_mixing || is_only_looked_up) continue;
      const double share = config::is_routed(weight) ? static_cast<double>(model.moe.top_k) /
                                                           static_cast<double>(model.moe.experts)
                                                     : 1;
      matrices_.push_back({weight.shape[0].size, weight.shape[1].size, share});
    }
    for (const Range some : compiler::ParallelPlan(config, 1).assignment().micro_batches(0)) {
      tokens_.push_back(some.size() * config.data.seq_len);
    }
    const auto rows_of = [&](int64_t Matrix::*width) {
      const int64_t widest = std::ranges::max(matrices_, {}, width).*width;
      return tensors_.normal(dtype_, tokens_[0], widest, 1, true).address;
    };
    x_ = rows_of(&Matrix::in);
    y_ = rows_of(&Matrix::out);
    dx_ = rows_of(&Matrix::in);
    const Matrix largest =
        std::ranges::max(matrices_, {}, [](const Matrix& m) { return m.out * m.in; });
    w_ = tensors_.normal(dtype_, largest.out, largest.in, 0.02, true).address;
    dw_ = tensors_.normal(DType::F32, largest.out, largest.in, 0.02, true).address;
    int64_t workspace = 0;
    for_each([&](const auto& a, const auto& b, const View& c, Write) {
      workspace =
          std::max(workspace, tensors.target().workspaces->matmul_workspace(a.view, b.view, c));
      flops_ += 2 * static_cast<double>(c.size() * a.columns());
    });
    workspace_ = tensors_.workspace(workspace);
  }

  double flops() const { return flops_; }
  void run() const {
    for_each([&](const auto& a, const auto& b, const View& c, Write write) {
      tensors_.kernels().matmul(a, b, c, write, workspace_);
    });
  }

 private:
  struct Matrix {
    int64_t out, in;
    double share;  ///< Of the tokens. A routed expert gets the mean load.
  };

  void for_each(
      const std::function<void(const kernels::MatmulOperand&, const kernels::MatmulOperand&,
                               const View&, Write)>& visit) const {
    for (const int64_t all : tokens_) {
      for (const auto& [out, in, share] : matrices_) {
        const int64_t tokens = std::max<int64_t>(std::llround(share * static_cast<double>(all)), 1);
        const View x{x_, dtype_, tokens, in};
        const View y{y_, dtype_, tokens, out};
        const View w{w_, dtype_, out, in};
        visit({x}, transposed(w), y, Write::Overwrite);
        visit(transposed(y), {x}, {dw_, DType::F32, out, in}, Write::Accumulate);
        visit({y}, {w}, {dx_, dtype_, tokens, in}, Write::Overwrite);
      }
    }
  }

  DType dtype_;
  RandomTensors& tensors_;
  std::vector<Matrix> matrices_;
  std::vector<int64_t> tokens_;
  Address x_{}, y_{}, dx_{}, w_{}, dw_{}, workspace_{};
  double flops_ = 0;
};

}  // namespace

std::vector<StepTiming> bench_step(const Config& config, backend::Backend& backend, int rounds,
                                   const std::string& only) {
  if (!only.empty() &&
      std::ranges::none_of(kVariants, [&](const auto& one) { return only == std::get<0>(one); }))
    throw InputError("--only {}: expected plain, mhc, mhc-shifted or mhc-lite", only);
  // A GPU's first steps capture graphs and time single ops.
  const int early_steps = config.uses_gpus() ? 2 : 0;
  const train::Datasets data = train::open_datasets(config);
  std::list<train::SingleRankEngine> engines;
  std::vector<StepTiming> timings;
  std::vector<std::function<void()>> works;
  for (const auto& [name, form, is_geglu] : kVariants) {
    if (form == ResidualForm::MhcLite && config.model.streams > 5) continue;
    if (!only.empty() && only != name && form != ResidualForm::Plain) continue;
    Config variant = config;
    variant.model.residual = form;
    if (is_geglu) variant.model.activation = model::Activation::Geglu;
    variant.train.steps = early_steps + 1 + rounds;
    variant.checkpoint = {};
    variant.train.freeze = {};  // The shares of the peak count every weight's gradient.
    train::Engine& engine = engines.emplace_back(variant, backend).engine;
    timings.push_back(
        {name, 0, engine.plan().flops_per_token() * static_cast<double>(config.batch_tokens())});
    works.emplace_back([&, step = 0]() mutable {
      const int64_t first = step * config.train.global_batch;
      engine.train(data.train, ++step, first);
    });
    if (config.tunes()) engine.tune(data.train, 0);
    for (int i = 0; i < early_steps; ++i) works.back()();
  }

  RandomTensors tensors(backend, config.target());
  const WeightMatmuls matmuls(config, tensors);
  timings.push_back({"products", 0, matmuls.flops()});
  works.emplace_back([&] { tensors.stream().run([&] { matmuls.run(); }); });
  const RooflineProbe peak =
      peak_arithmetic(tensors, config.model.dtype, std::max(matmuls.flops() / 4, 1e9));
  works.emplace_back([&] {
    peak.launch();
    tensors.stream().synchronize();
  });

  if (config.tunes()) {
    backend.tuner().set_timing(true);
    for (const auto& work : std::span(works).last(2)) work();
    backend.tuner().set_timing(false);
  }

  const std::vector<double> seconds = time_in_turn(works, rounds, 0);
  for (size_t i = 0; i < timings.size(); ++i) {
    timings[i].seconds = seconds[i];
    timings[i].peak_flops_per_s = peak.amount / seconds.back();
  }
  return timings;
}

std::vector<Tuner::Timing> bench_tuning(const Config& config, backend::Backend& backend) {
  Config unsaved = config;
  unsaved.checkpoint = {};
  return train::SingleRankEngine(unsaved, backend)
      .engine.tune(train::open_datasets(config).train, 0);
}

}  // namespace braid::bench
