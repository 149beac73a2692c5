#include "braid/tools/report/study.h"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "braid/compiler/fit.h"
#include "braid/config/initial_model.h"
#include "braid/config/options.h"
#include "braid/model/weight_list.h"

namespace braid::report {
namespace {

using Runs = std::vector<const RunRecord*>;

/// The settings that decide the work for each token, and the hardware under each rank.
std::string work_of(const RunRecord& record) {
  return settings_without(record, [&](const std::string& key) {
    const bool is_on_gpus = record.config && record.config->uses_gpus();
    return !is_of_model(key) && key != "data.seq_len" && key != "data.document_mask" &&
           key != (is_on_gpus ? "train.device" : "train.threads");
  });
}

bool is_outside_plan(const std::string& key) {
  return key.starts_with("optim.") || key.starts_with("mhc.init_") || key == "model.init_std" ||
         key.starts_with("train.eval_") || key.starts_with("source.") ||
         (key.starts_with("data.") && key != "data.seq_len" && key != "data.document_mask") ||
         config::gives_length(key) || key == "train.seed" || key == "train.init" ||
         key == "train.branch";
}

/// Pairs each run with the most similar of some candidates. Runs are compared by their point, then
/// by their listed keys, then by the other settings, and each of these narrows the candidates to
/// those that agree, if any do.
class Matcher {
 public:
  Matcher(const Runs& runs, const Runs& candidates) {
    std::set<std::string> listed, others;
    for (const RunRecord* run : runs) {
      for (const auto& entry : run->row.listed) listed.insert(entry.first);
      for (const auto& entry : run->settings) others.insert(entry.first);
    }
    traits_.emplace_back([](const RunRecord& run) -> std::string_view { return run.row.point; });
    for (const std::string& key : listed)
      traits_.emplace_back([key](const RunRecord& run) { return value_in(run.row.listed, key); });
    for (const std::string& key : others)
      traits_.emplace_back([key](const RunRecord& run) { return value_in(run.settings, key); });
    narrow(runs, candidates, 0);
  }

  const std::map<const RunRecord*, const RunRecord*>& matches() const { return matches_; }

 private:
  static std::string_view value_in(const run::Values& values, const std::string& key) {
    const auto found = values.find(key);
    return found == values.end() ? std::string_view() : found->second;
  }

  void narrow(const Runs& runs, const Runs& candidates, size_t trait) {
    if (runs.empty() || candidates.size() == 1 || trait == traits_.size()) {
      for (const RunRecord* run : runs) matches_[run] = candidates.front();
      return;
    }
    struct Part {
      Runs runs, candidates;
    };
    std::map<std::string_view, Part> parts;
    for (const RunRecord* other : candidates)
      parts[traits_[trait](*other)].candidates.push_back(other);
    Runs unmatched;
    for (const RunRecord* run : runs) {
      const auto part = parts.find(traits_[trait](*run));
      (part == parts.end() ? unmatched : part->second.runs).push_back(run);
    }
    for (const auto& [value, part] : parts) narrow(part.runs, part.candidates, trait + 1);
    narrow(unmatched, candidates, trait + 1);
  }

  std::vector<std::function<std::string_view(const RunRecord&)>> traits_;
  std::map<const RunRecord*, const RunRecord*> matches_;
};

std::map<const RunRecord*, Study::Scaling> scalings_of(const std::vector<RunRecord>& records) {
  std::map<std::string, std::map<int, Runs>> by_work;  // And by ranks.
  std::map<const RunRecord*, double> speeds;
  for (const RunRecord& run : records) {
    if (!run.has_steps() || run.metrics.at("step").size() < 2 ||
        run.status.state == run::RunState::Failed)
      continue;
    by_work[work_of(run)][run.row.ranks].push_back(&run);
    speeds[&run] = run.median("tokens_per_s").value_or(NAN);
  }
  std::map<const RunRecord*, Study::Scaling> scalings;
  const auto add = [&](const RunRecord* run, const RunRecord* base) {
    const double speed_up = speeds[run] / speeds[base];
    scalings[run] = {base->row.ranks, speed_up, speed_up * base->row.ranks / run->row.ranks};
  };
  for (const auto& [work, by_ranks] : by_work) {
    const Runs& fewest = by_ranks.begin()->second;
    for (const RunRecord* run : fewest) add(run, run);
    Runs others;
    for (auto more = std::next(by_ranks.begin()); more != by_ranks.end(); ++more)
      others.insert(others.end(), more->second.begin(), more->second.end());
    const Matcher matcher(others, fewest);
    for (const auto& [run, base] : matcher.matches()) add(run, base);
  }
  return scalings;
}

std::vector<RunGroup> best_of(const std::vector<RunGroup>& variants) {
  std::vector<double> losses(variants.size(), INFINITY);
  for (size_t i = 0; i < variants.size(); ++i) {
    for (const RunRecord* run : variants[i].runs) {
      losses[i] = std::min(losses[i],
                           run->last("valid_loss").value_or(run->last("loss").value_or(INFINITY)));
    }
  }
  std::vector<size_t> best(variants.size());
  std::iota(best.begin(), best.end(), 0);
  std::stable_sort(best.begin(), best.end(),
                   [&](size_t a, size_t b) { return losses[a] < losses[b]; });
  best.resize(std::min(best.size(), kMostDrawnGroups));
  std::sort(best.begin(), best.end());
  std::vector<RunGroup> drawn(best.size());
  std::ranges::transform(best, drawn.begin(), [&](size_t i) { return variants[i]; });
  return drawn;
}

bool is_shape(const std::string& key) {
  return key == "model.layers" || key == "model.hidden" || key == "model.ffn";
}

}  // namespace

std::string form_of(const RunRecord& record) {
  std::vector<std::string> ablations;
  for (const char* part : {"pre", "post", "res"}) {
    const auto found = record.settings.find(std::string("mhc.") + part);
    if (found != record.settings.end() && found->second != "dynamic")
      ablations.push_back(part + (" " + found->second));
  }
  const std::string& form = record.settings.at("model.residual");
  return ablations.empty() ? form : fmt::format("{} ({})", form, fmt::join(ablations, ", "));
}

bool is_of_model(const std::string& key) {
  return config::defines_model(key) || key == "model.dtype";
}

std::string settings_without(const RunRecord& record, const Study::Keys& keys) {
  std::string text;
  for (const auto& [key, value] : record.settings) {
    if (!keys(key)) text.append(key).append("=").append(value).append("\n");
  }
  return text;
}

std::string circumstances_of(const RunRecord& record, const Study::Keys& keys) {
  std::string text;
  for (const auto& [key, value] : record.row.listed) {
    if (!record.settings.contains(key) && !keys(key))
      text.append(key).append("=").append(value).append("\n");
  }
  return text;
}

Study::Study(std::vector<RunRecord> records)
    : records_(std::move(records)), scalings_(scalings_of(records_)) {
  for (RunGroup& group : groups(is_seed)) {
    if (group.runs.front()->is_swept) {
      variants_.push_back(std::move(group));
      continue;
    }
    for (const RunRecord* run : group.runs) variants_.push_back({run->name, {run}});
  }
  drawn_ = best_of(variants_);
  followers_ = followers({"optim.min_lr", "optim.decay", "optim.warmup"});
}

std::vector<RunGroup> Study::groups(const Keys& varying) const {
  std::vector<RunGroup> all;
  std::map<std::string, size_t> places;
  std::vector<run::Row> labels;
  std::set<std::pair<size_t, std::string>> folders;  // Two points may share one run.
  for (const RunRecord& record : records_) {
    if (!record.has_steps()) continue;
    const std::string key = settings_without(record, varying) + circumstances_of(record, varying);
    const size_t place = places.emplace(key, all.size()).first->second;
    if (place == all.size()) {
      all.emplace_back();
      std::erase_if(labels.emplace_back(record.row).listed,
                    [&](const auto& entry) { return varying(entry.first); });
    }
    if (labels[place].point != record.row.point) labels[place].point.clear();
    if (folders.emplace(place, record.config->run.dir).second || !record.is_swept)
      all[place].runs.push_back(&record);
  }
  for (size_t i = 0; i < all.size(); ++i) {
    const RunRecord& first = *all[i].runs.front();
    all[i].name = labels[i].name();
    if (all[i].name.empty()) all[i].name = first.settings.at("model.residual");
  }
  return all;
}

std::set<std::string> Study::followers(const std::vector<std::string>& keys) const {
  std::set<std::string> following(keys.begin(), keys.end());
  const auto is_free = [&](const std::string& key) {
    return is_seed(key) || following.contains(key);
  };
  for (const std::string& key : keys) {
    std::map<std::string, std::string> values;
    const auto differs = [&](const RunRecord& run) {
      if (!run.has_steps() || !run.settings.contains(key)) return false;
      const std::string& own = run.settings.at(key);
      return values.emplace(settings_without(run, is_free), own).first->second != own;
    };
    if (std::any_of(records_.begin(), records_.end(), differs)) following.erase(key);
  }
  return following;
}

bool Study::is_rate(const std::string& key) const {
  return key == "optim.lr" || (key == "optim.min_lr" && followers_.contains(key));
}

bool Study::is_length(const std::string& key) const {
  return config::gives_length(key) || (key != "optim.min_lr" && followers_.contains(key));
}

std::set<std::string> Study::keys_of_size() const {
  std::set<std::string> keys, apart;
  std::map<std::string, std::map<std::string_view, std::string_view>> by_shape;
  bool all_have_budgets = true;
  for (const RunRecord& record : records_) {
    if (!record.has_steps()) continue;
    all_have_budgets = all_have_budgets && record.config->train.tokens > 0;
    auto& values = by_shape[settings_without(record, std::not_fn(is_shape))];
    for (const auto& [key, value] : record.settings) {
      keys.insert(key);
      if (values.emplace(key, value).first->second != value) apart.insert(key);
    }
  }
  for (const std::string& key : apart) keys.erase(key);
  keys.insert({"train.seed", "moe.ffn"});
  keys.merge(followers({"train.micro_batch", "optim.min_lr", "optim.decay"}));
  if (keys.contains("train.tokens") && all_have_budgets) keys.insert("train.steps");
  std::erase_if(keys, [](const std::string& key) {
    return key == "model.residual" || key == "model.vocab" || key.starts_with("data.") ||
           key.starts_with("source.");
  });
  return keys;
}

const RunRecord* Study::base() const {
  const auto lateness = [](const RunRecord& record) {
    if (!record.has_steps()) return 3;
    const std::string form = form_of(record);
    return form == "plain" ? 0 : form == record.settings.at("model.residual") ? 1 : 2;
  };
  const auto found = std::ranges::min_element(records_, {}, lateness);
  return found != records_.end() && found->has_steps() ? &*found : nullptr;
}

double Study::tokens(const RunRecord& record) {
  return static_cast<double>(record.config->train.steps * record.config->batch_tokens());
}

double Study::flops(const RunRecord& record) const {
  const auto [place, is_new] = flops_per_token_.try_emplace(settings_without(
      record, [](const std::string& key) { return !is_of_model(key) && key != "data.seq_len"; }));
  if (is_new)
    place->second = model::flops_per_token(record.config->model, record.config->data.seq_len);
  return place->second * tokens(record);
}

bool Study::has_experts() const {
  return std::ranges::any_of(
      records_, [&](const RunRecord& record) { return record.config && size(record).routed > 0; });
}

const config::ParameterCounts& Study::size(const RunRecord& record) const {
  const auto [place, is_new] =
      sizes_.try_emplace(settings_without(record, std::not_fn(is_of_model)));
  if (is_new) place->second = config::count_parameters(record.config->model);
  return place->second;
}

int64_t Study::peak_bytes(const RunRecord& record) const {
  return record.status.peak_bytes > 0 ? record.status.peak_bytes : plan(record).run.peak_bytes;
}

const Study::PlannedRun& Study::plan(const RunRecord& record) const {
  const std::string key = settings_without(record, is_outside_plan) +
                          std::to_string(record.config->ranks_per_node) +
                          (record.config->checkpoint.saves() ? "saves" : "");
  if (!plans_.contains(key)) {
    const compiler::ParallelPlan parallel(*record.config, record.row.ranks);
    const compiler::StepProgram step = fit_peak_rank_program(parallel);
    plans_[key] = {plan::describe(parallel, step), plan::arena_over_step(step.program)};
  }
  return plans_[key];
}

std::optional<Study::Scaling> Study::scaling(const RunRecord& record) const {
  const auto found = scalings_.find(&record);
  return found == scalings_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace braid::report
