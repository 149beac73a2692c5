#include "braid/tools/report/comparisons.h"

#include <fmt/format.h>

#include "braid/base/text.h"

namespace braid::report {
namespace {

using Seeds = std::set<std::string>;

/// The seeds that have finished or diverged.
Seeds settled_seeds(const RunGroup& group) {
  Seeds seeds;
  for (const auto& [seed, run] : runs_by_seed(group)) {
    if (run->final_loss() || run->status.has_diverged) seeds.insert(seed);
  }
  return seeds;
}

/// Infinite if one of the seeds has diverged.
double mean_loss(const RunGroup& group, const Seeds& seeds) {
  const BySeed losses = final_losses(group);
  double sum = 0;
  for (const std::string& seed : seeds) sum += losses.contains(seed) ? losses.at(seed) : INFINITY;
  return sum / static_cast<double>(seeds.size());
}

Tuned choose_rate(const RunGroup& family) {
  std::map<double, RunGroup> by_rate;
  for (const RunRecord* run : family.runs) by_rate[run->config->schedule.lr].runs.push_back(run);
  if (by_rate.size() == 1) return {family, {by_rate.begin()->first}};
  const auto [first_rate, first_group] = *by_rate.begin();
  std::erase_if(by_rate, [](const auto& entry) { return settled_seeds(entry.second).empty(); });
  if (by_rate.empty()) by_rate[first_rate] = first_group;

  Seeds common = settled_seeds(by_rate.begin()->second);
  size_t most = 0;
  std::vector<double> rates, candidates;
  for (const auto& [rate, group] : by_rate) {
    const Seeds own = settled_seeds(group);
    std::erase_if(common, [&](const std::string& seed) { return !own.contains(seed); });
    rates.push_back(rate);
    if (own.size() > most) candidates.clear();
    most = std::max(most, own.size());
    if (own.size() == most) candidates.push_back(rate);
  }
  const double best = std::ranges::min(candidates, {}, [&](double rate) {
    return mean_loss(by_rate.at(rate), settled_seeds(by_rate.at(rate)));
  });
  Tuned tuned{{fmt::format("{}, lr={}", family.name, best), by_rate.at(best).runs}, rates};

  const auto common_loss = [&](double rate) { return mean_loss(by_rate.at(rate), common); };
  const double rival = common.empty() ? best : std::ranges::min(rates, {}, common_loss);
  if (common_loss(rival) < common_loss(best)) {
    tuned.caveat = fmt::format(
        "In the seeds that all rates have, lr={} did better; give it as many seeds.", rival);
  } else if (best == rates.front() || best == rates.back()) {
    tuned.caveat = fmt::format("No {} rate was tried.", best == rates.front() ? "lower" : "higher");
  }
  if (candidates.size() == 1 && most >= common.size() + kEnoughSeeds) {
    std::erase_if(tuned.runs, [&](const RunRecord* run) {
      return common.contains(run->settings.at("train.seed"));
    });
  }
  return tuned;
}

/// Says if the rates differ, and which of the seeds that both groups have give no difference.
std::string caveats_of(const RunGroup& group, const RunGroup& partner) {
  const auto theirs = runs_by_seed(partner);
  std::map<std::string, int64_t> counts;
  for (const auto& [seed, own] : runs_by_seed(group)) {
    if (!theirs.contains(seed)) continue;
    for (const RunRecord* run : {own, theirs.at(seed)}) {
      if (run->final_loss()) continue;
      const bool has_failed = run->status.state == run::RunState::Failed;
      ++counts[form_of(*run) + (run->status.has_diverged ? " DIVERGED"
                                : has_failed             ? " failed"
                                                         : " has not finished")];
    }
  }
  std::string text;
  if (const double own = group.first().config->schedule.lr,
      other = partner.first().config->schedule.lr;
      own != other)
    text = fmt::format(" The rates differ: {} against {}.", own, other);
  for (const auto& [what, count] : counts)
    text +=
        fmt::format(" {} in {}, which the difference leaves out.", what, counted(count, "seed"));
  return text;
}

bool share_a_seed(const RunGroup& a, const RunGroup& b) {
  const auto seeds = runs_by_seed(b);
  return std::ranges::any_of(
      a.runs, [&](const RunRecord* run) { return seeds.contains(run->settings.at("train.seed")); });
}

/// A partner, and the logarithm of its length over the group's.
using Offsets = std::multimap<double, const RunGroup*>;

/// Compares with the nearest partners if they are within a hundredth, and else with a line between
/// two that are at most a factor of two apart.
std::vector<Comparison> compare_at_equal_length(const RunGroup& group, const Offsets& offsets) {
  double nearest = INFINITY;
  for (const auto& entry : offsets) nearest = std::min(nearest, std::abs(entry.first));
  std::vector<Comparison> all;
  for (const auto& [offset, partner] : offsets) {
    if (std::abs(offset) > std::min(nearest, 0.01)) continue;
    all.push_back({.group = &group,
                   .partner = partner,
                   .against = partner->name,
                   .differences = differences(final_losses(group), final_losses(*partner)),
                   .caveats = caveats_of(group, *partner)});
  }
  const auto above = offsets.lower_bound(0);
  if (!all.empty() || above == offsets.begin() || above == offsets.end()) return all;
  const auto below = std::prev(above);
  if (above->first - below->first > std::log(2)) return all;
  const BySeed shorter = final_losses(*below->second);
  BySeed between = differences(final_losses(*above->second), shorter);
  for (auto& [seed, loss] : between)
    loss = shorter.at(seed) + loss * below->first / (below->first - above->first);
  return {{.group = &group,
           .against = fmt::format("between {} and {}", below->second->name, above->second->name),
           .differences = differences(final_losses(group), between),
           .caveats = caveats_of(group, *above->second)}};
}

}  // namespace

std::map<std::string, const RunRecord*> runs_by_seed(const RunGroup& group) {
  std::map<std::string, const RunRecord*> runs;
  for (const RunRecord* run : group.runs) {
    const RunRecord*& chosen = runs[run->settings.at("train.seed")];
    if (chosen == nullptr || (run->is_finished() && !chosen->is_finished())) chosen = run;
  }
  return runs;
}

BySeed final_losses(const RunGroup& group) {
  BySeed losses;
  for (const auto& [seed, run] : runs_by_seed(group)) {
    if (const std::optional<double> loss = run->final_loss()) losses[seed] = *loss;
  }
  return losses;
}

BySeed differences(const BySeed& a, const BySeed& b) {
  BySeed both;
  for (const auto& [seed, value] : a) {
    if (b.contains(seed)) both[seed] = value - b.at(seed);
  }
  return both;
}

Estimate estimate_mean(const BySeed& samples) {
  std::vector<double> values(samples.size());
  std::ranges::transform(samples, values.begin(), &BySeed::value_type::second);
  return estimate_mean(values);
}

std::string_view validation_caveat(const RunGroup& group) {
  const bool is_validated = std::ranges::any_of(
      group.runs, [](const RunRecord* run) { return run->last("valid_loss").has_value(); });
  return is_validated ? "" : " For want of validation data, this is the last step's training loss.";
}

PartnerIndex::PartnerIndex(std::vector<const RunGroup*> groups, const RunRecord& base,
                           Study::Keys free)
    : groups_(std::move(groups)), base_(base), free_(std::move(free)) {
  std::erase_if(groups_,
                [&](const RunGroup* one) { return form_of(one->first()) != form_of(base); });
}

const std::vector<const RunGroup*>& PartnerIndex::of(const RunRecord& run) {
  const auto is_apart = [&](const std::string& key) {
    if (is_ablation(key)) return true;
    if (key == "model.streams" || key.starts_with("mhc."))
      return ignores(*run.config, key) || ignores(*base_.config, key);
    return is_seed(key) || key == "model.residual" || free_(key);
  };
  const auto [index, is_new] = by_form_.try_emplace(form_of(run));
  for (size_t i = 0; is_new && i < groups_.size(); ++i) {
    const RunRecord& first = groups_[i]->first();
    index->second[settings_without(first, is_apart)][circumstances_of(first, is_apart)].push_back(
        groups_[i]);
  }
  ByCircumstances& found = index->second[settings_without(run, is_apart)];
  const std::string own = circumstances_of(run, is_apart);
  return found.empty() || found.contains(own) ? found[own] : found.begin()->second;
}

std::vector<Tuned> at_best_rates(const Study& study) {
  std::vector<Tuned> all;
  for (const RunGroup& family :
       study.groups([&](const std::string& key) { return is_seed(key) || study.is_rate(key); }))
    all.push_back(choose_rate(family));
  return all;
}

std::vector<Comparison> compare_forms(const Study& study,
                                      const std::vector<const RunGroup*>& groups,
                                      bool rates_are_free) {
  const RunRecord* base = study.base();
  if (base == nullptr) return {};
  PartnerIndex index(groups, *base, [&](const std::string& key) {
    return study.is_length(key) || (rates_are_free && study.is_rate(key));
  });
  std::vector<Comparison> all;
  for (const RunGroup* group : groups) {
    const RunRecord& run = group->first();
    if (form_of(run) == form_of(*base)) continue;
    Offsets in_tokens, in_flops;
    for (const RunGroup* partner : index.of(run)) {
      if (!share_a_seed(*group, *partner)) continue;
      const RunRecord& other = partner->first();
      const double budget = run.config->train.flops;
      const bool has_same_budget = budget > 0 && budget == other.config->train.flops;
      in_tokens.emplace(std::log(Study::tokens(other) / Study::tokens(run)), partner);
      in_flops.emplace(has_same_budget ? 0 : std::log(study.flops(other) / study.flops(run)),
                       partner);
    }
    std::vector<Comparison> own = compare_at_equal_length(*group, in_tokens);
    for (Comparison& comparison : own) comparison.has_equal_tokens = true;
    for (const Comparison& comparison : compare_at_equal_length(*group, in_flops)) {
      const auto same = std::ranges::find(own, comparison.against, &Comparison::against);
      const bool is_known = same != own.end() && comparison.partner != nullptr;
      (is_known ? *same : own.emplace_back(comparison)).has_equal_flops = true;
    }
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace braid::report
