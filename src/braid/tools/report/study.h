#pragma once

#include <functional>
#include <set>

#include "braid/tools/plan/dry_run.h"
#include "braid/tools/report/run_record.h"

namespace braid::report {

/// What one chart may show, so that the page stays small and quick to draw.
constexpr size_t kMostDrawnGroups = 100;

/// Runs that differ only in some keys.
struct RunGroup {
  std::string name;
  std::vector<const RunRecord*> runs;

  const RunRecord& first() const { return *runs.front(); }
};

/// Runs, and what follows from setting them side by side.
class Study {
 public:
  using Keys = std::function<bool(const std::string& key)>;

  explicit Study(std::vector<RunRecord> records);

  const std::vector<RunRecord>& records() const { return records_; }

  /// Groups the runs that have taken a step and differ only in the `varying` keys, in their order.
  /// A group's name leaves out those keys, and the point if the group has several.
  std::vector<RunGroup> groups(const Keys& varying) const;
  /// Groups of runs that differ only in their seeds. Outside a sweep, each run is its own group.
  const std::vector<RunGroup>& variants() const { return variants_; }
  /// The variants that charts have room for: those with the lowest loss.
  const std::vector<RunGroup>& drawn() const { return drawn_; }

  /// Those of `keys` that only follow other keys: runs that agree in all else agree in them too.
  /// Each key may follow the ones before it.
  std::set<std::string> followers(const std::vector<std::string>& keys) const;

  /// Whether the key is the learning rate, or follows it.
  bool is_rate(const std::string& key) const;
  /// Whether the key is the run's length, or follows it.
  bool is_length(const std::string& key) const;
  /// The keys that change with the model's shape and never apart from it, such as a budget of
  /// tokens.
  std::set<std::string> keys_of_size() const;

  /// A run of the form that the others are compared with: `plain`, or else the first without an
  /// ablation. It may be null.
  const RunRecord* base() const;

  /// Whether any run is a mixture of experts.
  bool has_experts() const;

  /// These avoid planning, which takes long. The run must have a config.
  const config::ParameterCounts& size(const RunRecord& record) const;
  int64_t peak_bytes(const RunRecord& record) const;
  /// Of the whole run, also if it has not ended.
  static double tokens(const RunRecord& record);
  double flops(const RunRecord& record) const;

  struct PlannedRun {
    plan::DryRun run;
    std::vector<plan::ArenaUsage> arena;
  };
  /// The peak rank's memory plan. The run must have a config.
  const PlannedRun& plan(const RunRecord& record) const;

  /// A run's speed against the most similar run of the same model on the fewest ranks.
  struct Scaling {
    int base_ranks = 0;
    double speed_up = 0;
    double efficiency = 0;
  };
  std::optional<Scaling> scaling(const RunRecord& record) const;

 private:
  std::vector<RunRecord> records_;
  std::map<const RunRecord*, Scaling> scalings_;
  std::vector<RunGroup> variants_, drawn_;
  mutable std::map<std::string, config::ParameterCounts> sizes_;
  std::set<std::string> followers_;
  mutable std::map<std::string, double> flops_per_token_;
  mutable std::map<std::string, PlannedRun> plans_;
};

inline bool is_seed(const std::string& key) { return key == "train.seed"; }

inline bool is_ablation(const std::string& key) {
  return key == "mhc.pre" || key == "mhc.post" || key == "mhc.res";
}

/// The residual form with its ablations, such as "mhc" or "hc (res fixed)".
std::string form_of(const RunRecord& record);

/// Whether the key says what the model computes, or in which precision.
bool is_of_model(const std::string& key);

/// The record's settings as text to compare, but for those that `keys` selects.
std::string settings_without(const RunRecord& record, const Study::Keys& keys);
/// Likewise, the keys that its sweep lists and that are no settings, such as slurm.partition.
std::string circumstances_of(const RunRecord& record, const Study::Keys& keys);

}  // namespace braid::report
