#include "braid/telemetry/metrics_log.h"

#include <nlohmann/json.hpp>

#include "braid/telemetry/time_spent.h"

namespace braid::telemetry {
namespace {

using Json = nlohmann::ordered_json;

Json fields_of(const Validation& validation) {
  Json json{{"valid_loss", validation.loss}};
  if (!validation.source_losses.empty()) json["valid_losses"] = validation.source_losses;
  for (size_t i = 0; i < MixingMetrics::kMeasures; ++i) {
    const std::vector<double>& means = validation.mixing.means.at(i);
    if (!means.empty()) json["mhc"][MixingMetrics::kNames.at(i)] = means;
  }
  for (const auto& [sublayer, matrix, product] : validation.mixing.matrices)
    json["mhc_matrices"].push_back(
        {{"sublayer", sublayer}, {"matrix", matrix}, {"product", product}});
  return json;
}

std::vector<double> rounded(std::vector<double> loads) {
  for (double& load : loads) load = std::round(1e4 * load) / 1e4;
  return loads;
}

/// A measure of each layer or sublayer becomes two scalars: its minimum and its maximum.
EventFile::Scalars scalars_of(const Json& fields) {
  EventFile::Scalars scalars;
  for (const auto& [name, value] : fields.items()) {
    if (value.is_number() && name != "step") scalars.emplace_back(name, value);
    if (!value.is_object()) continue;
    for (const auto& [part, numbers] : value.items()) {
      if (!numbers.is_array()) {
        scalars.emplace_back(fmt::format("{}/{}", name, part), numbers);
        continue;
      }
      const auto [least, largest] = std::minmax_element(numbers.begin(), numbers.end());
      scalars.emplace_back(fmt::format("{}/{}_min", name, part), *least);
      scalars.emplace_back(fmt::format("{}/{}_max", name, part), *largest);
    }
  }
  return scalars;
}

}  // namespace

MetricsLog::MetricsLog(const MetricsFile::FindDir& dir, int64_t step, bool for_tensorboard)
    : resumed_step_(step), file_(dir, step) {
  if (for_tensorboard) events_.emplace(dir() / "tensorboard", step + 1);
}

bool MetricsLog::lacks_validation() const {
  const std::string& line = file_.resumed_line();
  return !line.empty() && !Json::parse(line).contains("valid_loss");
}

void MetricsLog::add_validation(const Validation& validation) {
  const Json json = fields_of(validation);
  const std::string object = json.dump();
  file_.extend_resumed_line(object.substr(1, object.size() - 2));
  if (events_) events_->add(resumed_step_, scalars_of(json));
}

void MetricsLog::append(const Metrics& metrics) {
  Json json{{"step", metrics.step},
            {"loss", metrics.result.loss},
            {"grad_norm", metrics.result.grad_norm},
            {"lr", metrics.result.learning_rate},
            {"step_seconds", metrics.step_seconds},
            {"comm_wait_seconds", metrics.result.comm_wait_seconds},
            {"tokens_per_s", metrics.tokens_per_s},
            {"tokens", metrics.tokens},
            {"counted_tokens", metrics.result.counted_tokens},
            {"flops", metrics.flops},
            {"sent_bytes", metrics.sent_bytes},
            {"failovers", metrics.traffic.failovers},
            {"primary_bytes", metrics.traffic.primary_bytes},
            {"backup_bytes", metrics.traffic.backup_bytes}};
  if (metrics.crossing.messages > 0) {
    json["crossing_bytes"] = metrics.crossing.bytes;
    json["crossing_messages"] = metrics.crossing.messages;
  }
  const TimeSpent spent = time_by_kind(metrics.result.spans);
  for (size_t kind = 0; kind < TimeSpent::kKinds; ++kind)
    json[TimeSpent::kNames.at(kind)] = std::round(1e6 * spent.seconds.at(kind)) / 1e6;
  if (metrics.is_spike) json["spike"] = true;
  if (metrics.result.is_skipped) json["skipped"] = true;
  if (metrics.result.z_loss) json["z_loss"] = *metrics.result.z_loss;
  if (metrics.result.balance_loss) json["balance_loss"] = *metrics.result.balance_loss;
  if (const ExpertLoads& loads = metrics.result.expert_loads; !loads.most.empty())
    json["moe"] = {{"max_load", rounded(loads.most)}, {"min_load", rounded(loads.least)}};
  if (!metrics.source_tokens.empty()) json["source_tokens"] = metrics.source_tokens;
  if (const std::optional<Validation>& initial = metrics.initial_validation) {
    json["initial_valid_loss"] = initial->loss;
    if (!initial->source_losses.empty()) json["initial_valid_losses"] = initial->source_losses;
  }
  if (metrics.validation) json.update(fields_of(*metrics.validation));
  file_.append(json.dump());
  if (events_) events_->add(metrics.step, scalars_of(json));
}

}  // namespace braid::telemetry
