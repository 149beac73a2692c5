#include "braid/inference/decoder.h"

#include <numeric>

#include "braid/model/transformer.h"
#include "braid/ops/kv_cache.h"
#include "braid/passes/passes.h"
#include "braid/train/self_check.h"

namespace braid::inference {
namespace {

/// The trainer's self-check lacks the one kernel that only decoding runs.
void check_decoding(const Config& config, backend::Backend& gpu) {
  const model::ModelConfig& model = config.model;
  const check::KernelCase one_case = check::decoding_case(
      model.key_width(), model.value_width(), std::min<int64_t>(model.sliding_window, 100));
  train::compare_kernels(gpu, config.target(), {one_case},
                         /*repeats=*/false, [&](const auto& one, const auto& run) {
                           const std::string fault = run().fault;
                           if (fault.empty()) return;
                           throw Error("Braid will not use this {}, since in {}, {}",
                                       gpu.device().name(), one.kernel, fault);
                         });
}

}  // namespace

Decoder::Decoder(const Config& config, const ReadWeight& read, int64_t prompt_tokens,
                 int64_t most_tokens)
    : capacity_(std::min(config.data.seq_len, most_tokens)),
      backend_(train::open_checked_device(config)) {
  if (config.uses_gpus()) check_decoding(config, *backend_);
  model::ModelConfig model = config.model;
  model.dtype = DType::F32;
  graph::Graph graph;
  ops::KvCache cache(graph, capacity_);
  const auto add_phase = [&](graph::Segment segment, int64_t rows, model::Parameters& parameters) {
    const auto input = [&](const char* name) {
      return graph.add({name, DType::I32, {{rows, Axis::Token}}, graph::Storage::Input});
    };
    graph.segment = segment;
    graph.scope = {};
    const model::Tokens tokens{input("the tokens"), capacity_, input("the positions")};
    const graph::Tensor logits = model::next_logits(model, parameters, tokens, cache).as_output();
    return Phase{segment, tokens.ids.id(), tokens.positions.id(), logits.id()};
  };
  model::Parameters weights(graph, 0);
  model::Parameters views(graph, 0);
  prefill_ = add_phase(graph::Segment::Prefill, most_tokens > capacity_ ? capacity_ : prompt_tokens,
                       weights);
  decode_ = add_phase(graph::Segment::Decode, 1, views);
  for (size_t i = 0; i < weights.all().size(); ++i)
    graph.values[views.all()[i].tensor.id()].base = weights.all()[i].tensor.id();
  passes::run_passes(graph);

  program_ = executor::compile(graph, config.target(), 1);
  executor_.emplace(program_, *backend_, pool_, executor::GroupCollectives{});
  upload_weights(weights.all(), read, *executor_, backend_->device());
}

std::vector<float> Decoder::append(std::span<const int32_t> tokens) {
  const int64_t cached = std::ssize(seen_);
  seen_.insert(seen_.end(), tokens.begin(), tokens.end());
  const int64_t length = std::min(std::ssize(seen_), capacity_);
  seen_.erase(seen_.begin(), seen_.end() - length);
  const bool decodes = cached > 0 && cached < capacity_;
  return decodes ? run(decode_, {cached, length}) : run(prefill_, {0, length});
}

std::vector<float> Decoder::run(const Phase& phase, Range positions) {
  const int64_t most = program_.placements[phase.ids].extent.rows;
  if (positions.empty() || positions.size() > most) {
    throw Error("the decoder's {} segment takes from 1 to {} tokens, not {}",
                name_of(phase.segment), most, positions.size());
  }
  executor::Request request{.taps = {{phase.logits, executor::Tap::AfterRun}}};
  request.inputs[phase.ids].assign(seen_.begin() + positions.begin, seen_.end());
  std::vector<int32_t>& places = request.inputs[phase.positions];
  places.resize(positions.size());
  std::iota(places.begin(), places.end(), static_cast<int32_t>(positions.begin));
  const executor::Task task{phase.segment,
                            {.tokens = {0, positions.size()}, .sequence_tokens = positions.end}};
  return executor_->run({&task, 1}, request).readings.at(phase.logits).elements<float>();
}

}  // namespace braid::inference
