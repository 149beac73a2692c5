#include "braid/tools/report/run_record.h"

#include <fcntl.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/median.h"
#include "braid/telemetry/time_spent.h"
#include "braid/tools/report/compared_inputs.h"

namespace braid::report {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

double number_in(const json& value) { return value.is_number() ? value.get<double>() : NAN; }

/// Leaves out a step whose lists do not fit the model.
void read_expert_loads(json& step, RunRecord& record) {
  const model::ModelConfig& model = record.config->model;
  if (!model.has_experts(model.layers - 1) || !step["moe"].is_object()) return;
  telemetry::ExpertLoads loads;
  for (const auto& [name, list] :
       {std::pair("max_load", &loads.most), std::pair("min_load", &loads.least)}) {
    for (const json& load : step["moe"][name]) list->push_back(number_in(load));
    if (std::ssize(*list) != model.layers - model.moe.dense_layers) return;
  }
  record.expert_loads.emplace_back(number_in(step["step"]), std::move(loads));
}

/// Only the last validation keeps its matrices.
void read_matrices(json& all, RunRecord& record) {
  if (record.mixing.size() > 1) record.mixing.end()[-2].second.matrices = {};
  const auto entries =
      static_cast<size_t>(record.config->model.streams * record.config->model.streams);
  for (json& one : all) {
    if (!one.is_object() || !one["sublayer"].is_number_integer()) continue;
    telemetry::MixingMetrics::Matrices read{one["sublayer"]};
    for (const json& entry : one["matrix"]) read.matrix.push_back(number_in(entry));
    for (const json& entry : one["product"]) read.product.push_back(number_in(entry));
    if (read.matrix.size() == entries && read.product.size() == entries)
      record.mixing.back().second.matrices.push_back(std::move(read));
  }
}

void read_metrics(const fs::path& file, RunRecord& record) {
  std::vector<const char*> names{
      "step",         "loss",         "valid_loss",        "tokens",       "flops",
      "step_seconds", "tokens_per_s", "comm_wait_seconds", "balance_loss", "grad_norm"};
  names.insert(names.end(), telemetry::TimeSpent::kNames.begin(),
               telemetry::TimeSpent::kNames.end());
  // A step of the deepest model takes a third of this.
  constexpr int64_t kMostLineBytes = int64_t{1} << 20;
  if (!fs::is_regular_file(file)) return;
  std::ifstream lines(file);
  if (!lines) File(file, O_RDONLY).fail("read");
  thread_local std::vector<char> line(kMostLineBytes);
  double seconds = 0;
  while (lines.getline(line.data(), kMostLineBytes)) {
    json step = json::parse(line.data(), nullptr, false);
    // The line may still be being written.
    if (!step.is_object() || !step["step"].is_number()) continue;
    for (const char* name : names) record.metrics[name].push_back(number_in(step[name]));
    record.metrics["seconds"].push_back(seconds += number_in(step["step_seconds"]));
    read_expert_loads(step, record);
    if (!step["mhc"].is_object()) continue;
    telemetry::MixingMetrics& mixing =
        record.mixing.emplace_back(number_in(step["step"]), telemetry::MixingMetrics{}).second;
    for (size_t i = 0; i < telemetry::MixingMetrics::kMeasures; ++i) {
      for (const json& mean : step["mhc"][telemetry::MixingMetrics::kNames.at(i)])
        mixing.means.at(i).push_back(number_in(mean));
    }
    read_matrices(step["mhc_matrices"], record);
  }
  if (lines.bad()) throw Error("cannot read {}", file.string());
  if (!lines.eof()) throw InputError("{} has a line of more than 1 MiB", file.string());
}

void read_config(const fs::path& file, RunRecord& record) {
  const std::string text = config::read_config_text(file);
  record.config = config::resolve_saved(text, file);
  record.config->ranks_per_node = record.status.ranks_per_node;
  record.settings = record.config->spellings;
  for (const Setting& setting : config::parse_ini(text, file))
    record.settings[setting.key] = setting.value;
  for (const char* key : {"train.init", "train.branch"}) record.starts[key] = record.settings[key];
  std::erase_if(record.settings, [&](const auto& entry) {
    const std::string& key = entry.first;
    return ignores(*record.config, key) || key.starts_with("run.") ||
           key.starts_with("checkpoint.") || key == "train.stop_after" ||
           key == "train.max_minutes";
  });
  record.settings["ranks"] = std::to_string(record.row.ranks);
}

bool is_run(const fs::path& dir) {
  return fs::exists(dir / "config.ini") && fs::exists(dir / "status.json");
}

/// The folder itself if it is a run or a sweep, and else the runs and sweeps within it.
std::set<fs::path> runs_and_sweeps_in(const fs::path& given) {
  if (!fs::is_directory(given)) throw InputError("{} is no folder", given.string());
  const fs::path dir = fs::canonical(given);
  if (is_run(dir) || is_sweep(dir)) return {dir};
  std::set<fs::path> found{fs::directory_iterator(dir), {}};
  std::erase_if(found, [](const fs::path& child) { return !is_run(child) && !is_sweep(child); });
  if (found.empty()) throw InputError("{} holds no run and no sweep", given.string());
  return found;
}

/// Runs outside a sweep are told apart by the keys in which they differ.
void list_differences(std::vector<RunRecord>& records) {
  std::map<std::string, std::set<std::string>> values;
  for (const RunRecord& record : records) {
    for (const auto& [key, value] : record.settings) values[key].insert(value);
  }
  for (RunRecord& record : records) {
    for (const auto& [key, value] : record.settings) {
      if (record.is_swept || values[key].size() == 1) continue;
      record.row.listed[key] =
          value.find('/') == std::string::npos ? value : value.substr(value.rfind('/') + 1);
    }
  }
}

std::vector<RunRecord> read_rows(const fs::path& dir, const run::Manifest& manifest) {
  std::vector<RunRecord> records;
  records.reserve(manifest.rows.size());
  for (const run::Row& row : manifest.rows) {
    RunRecord& record = records.emplace_back(read_record(dir / row.folder, row));
    record.is_swept = true;
    record.command = manifest.command;
    if (record.name.empty()) record.name = manifest.title;
  }
  return records;
}

}  // namespace

std::optional<double> RunRecord::final_loss() const {
  if (!is_finished()) return std::nullopt;
  return last("valid_loss") ? last("valid_loss") : last("loss");
}

std::optional<double> RunRecord::last(const std::string& metric) const {
  if (!has_steps()) return std::nullopt;
  const std::vector<double>& all = metrics.at(metric);
  const auto found =
      std::find_if(all.rbegin(), all.rend(), [](double x) { return !std::isnan(x); });
  return found == all.rend() ? std::nullopt : std::optional(*found);
}

std::optional<double> RunRecord::median(const std::string& metric) const {
  if (!has_steps()) return std::nullopt;
  std::vector<double> later(metrics.at(metric).begin() + 1, metrics.at(metric).end());
  std::erase_if(later, [](double x) { return std::isnan(x); });
  return later.empty() ? std::nullopt : std::optional(braid::median(later));
}

RunRecord read_record(const fs::path& dir, run::Row row) {
  RunRecord record{std::move(row)};
  record.name = record.row.name();
  if (!record.row.error.empty()) {
    record.status = {run::RunState::Impossible, record.row.error};
    return record;
  }
  record.status = run::read_status(dir);
  if (record.status.ranks > 0) record.row.ranks = record.status.ranks;
  const fs::path config = dir / (is_run(dir) ? "config.ini" : run::Manifest::kLaunched);
  if (!fs::exists(config)) return record;
  try {
    read_config(config, record);
    read_metrics(dir / "metrics.jsonl", record);
  } catch (const InputError& error) {
    record.status = {run::RunState::Failed, error.what()};
    record.metrics.clear();
    return record;
  }
  if (std::optional<run::Identity> identity = run::find_identity(dir))
    record.inputs = std::move(identity->inputs);
  return record;
}

std::vector<RunRecord> read_sweep(const fs::path& dir, const run::Manifest& manifest) {
  std::vector<RunRecord> records = read_rows(dir, manifest);
  compare_inputs(records);
  return records;
}

// A run's folder may hold a user's own sweep.json.
bool is_sweep(const fs::path& dir) {
  return fs::exists(dir / run::Manifest::kFile) && (!is_run(dir) || fs::exists(dir / "runs"));
}

std::vector<RunRecord> read_records(const std::vector<fs::path>& dirs) {
  std::vector<RunRecord> records;
  std::vector<fs::path> folders;
  std::set<std::string> seen;
  for (const fs::path& given : dirs) {
    for (const fs::path& folder : runs_and_sweeps_in(given)) {
      if (seen.insert(folder).second) folders.push_back(folder);
    }
  }
  std::set<std::string> names;
  for (const fs::path& folder : folders) {
    const std::string name = names.insert(folder.filename()).second ? folder.filename() : folder;
    if (!is_sweep(folder)) {
      records.emplace_back(read_record(folder, {})).name = name;
      continue;
    }
    for (RunRecord& record : read_rows(folder, run::read_manifest(folder))) {
      if (folders.size() > 1) {
        record.row.point = record.row.point.empty() ? name : name + ", " + record.row.point;
        record.name = record.row.name();
      }
      records.push_back(std::move(record));
    }
  }
  compare_inputs(records);
  list_differences(records);
  return records;
}

}  // namespace braid::report
