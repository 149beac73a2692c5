#pragma once

#include "braid/tools/report/statistics.h"
#include "braid/tools/report/study.h"

// Which runs are set beside which, and what their seeds show.

namespace braid::report {

using BySeed = std::map<std::string, double>;

/// A finished run counts before an unfinished one of the same seed.
std::map<std::string, const RunRecord*> runs_by_seed(const RunGroup& group);
BySeed final_losses(const RunGroup& group);
/// a - b, for the seeds that both have.
BySeed differences(const BySeed& a, const BySeed& b);
/// It needs a seed.
Estimate estimate_mean(const BySeed& samples);

/// A sentence, if the group's final losses are training losses.
std::string_view validation_caveat(const RunGroup& group);

/// Finds the groups of the base's form that have a run's settings, but for the `free` ones. A key
/// that either form ignores does not count.
class PartnerIndex {
 public:
  PartnerIndex(std::vector<const RunGroup*> groups, const RunRecord& base, Study::Keys free);

  const std::vector<const RunGroup*>& of(const RunRecord& run);

 private:
  using ByCircumstances = std::map<std::string, std::vector<const RunGroup*>>;

  std::vector<const RunGroup*> groups_;
  const RunRecord& base_;
  Study::Keys free_;
  std::map<std::string, std::map<std::string, ByCircumstances>> by_form_;  // And by settings.
};

/// The seeds of one setting at its best learning rate. Only the rates with the most seeds compete.
/// If that leaves one, the seeds that chose it from the rest are left out, where enough remain.
struct Tuned : RunGroup {
  std::vector<double> rates;  ///< All that were tried, rising.
  std::string caveat;
};

std::vector<Tuned> at_best_rates(const Study& study);

/// A group's final losses, less those of the base's form.
struct Comparison {
  const RunGroup* group = nullptr;
  const RunGroup* partner = nullptr;  ///< Null if the base's loss is interpolated between two.
  std::string against;
  bool has_equal_tokens = false, has_equal_flops = false;
  BySeed differences;
  std::string caveats;
};

/// Compares each group with the base's of the same length: once in tokens, and once in FLOPs. The
/// two may differ in their rates only if `rates_are_free`.
std::vector<Comparison> compare_forms(const Study& study,
                                      const std::vector<const RunGroup*>& groups,
                                      bool rates_are_free);

template <class Group>
std::vector<const RunGroup*> addresses_of(const std::vector<Group>& groups) {
  std::vector<const RunGroup*> all(groups.size());
  std::ranges::transform(groups, all.begin(), [](const RunGroup& group) { return &group; });
  return all;
}

}  // namespace braid::report
