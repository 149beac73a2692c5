#include "braid/tools/sweep/grid.h"

#include <set>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/checkpoint/folder.h"
#include "braid/checkpoint/weights.h"
#include "braid/cluster/affinity.h"
#include "braid/compiler/fit.h"
#include "braid/device/host_device.h"
#include "braid/hf/config_json.h"
#include "braid/hf/weights.h"
#include "braid/telemetry/dump.h"
#include "braid/tools/sweep/run_folders.h"
#include "braid/train/datasets.h"

namespace braid::sweep {
namespace {

namespace fs = std::filesystem;

/// One value from each list.
struct Combination {
  SweepRun run;
  std::vector<Setting> settings;

  void take(const Setting& value, bool is_listed) {
    if (is_listed) run.row.listed[value.key] = value.value;
    if (value.key == "ranks") {
      run.row.ranks = std::stoi(value.value);
    } else if (is_for_slurm(value.key)) {
      run.slurm[value.key.substr(value.key.find('.') + 1)] = run.row.cells[value.key] = value.value;
    } else {
      run.row.cells[value.key] = value.value.empty() ? "" : spelling_of(value);
      settings.push_back(value);
    }
  }
};

/// Counts the runs, and refuses a sweep that is too large before it takes any memory.
size_t count_runs(const SweepFile& sweep, const std::vector<Setting>& base) {
  constexpr size_t kMostBytes = 200'000'000;
  const auto bytes_of = [](const std::vector<Setting>& settings) {
    size_t bytes = 0;
    for (const Setting& setting : settings) bytes += setting.key.size() + setting.value.size();
    return bytes;
  };
  const size_t common = bytes_of(base) + bytes_of(sweep.slurm);
  size_t total = 0, bytes = 0;
  for (const Point& point : sweep.points) {
    size_t runs = 1, each = common + point.name.size();
    for (const ValueList* list : lists_of(sweep, point)) {
      runs *= list->size();
      if (total + runs > kMostRuns)
        throw InputError("{}: the sweep has more than {} runs", list->front().origin, kMostRuns);
      each += bytes_of(*list) / list->size();
    }
    total += runs;
    bytes += runs * each;
    if (bytes > kMostBytes) {
      throw InputError("{}: the settings of the sweep's runs add up to more than {} MB",
                       sweep.path.string(), kMostBytes / 1'000'000);
    }
  }
  return total;
}

/// Points vary slowest, and the last list fastest.
std::vector<Combination> multiply_out(const SweepFile& sweep, const std::vector<Setting>& base) {
  std::vector<Combination> all;
  all.reserve(count_runs(sweep, base));
  for (const Point& point : sweep.points) {
    const std::vector<const ValueList*> lists = lists_of(sweep, point);
    size_t runs = 1;
    for (const ValueList* list : lists) runs *= list->size();
    for (size_t i = 0; i < runs; ++i) {
      Combination& choice = all.emplace_back();
      choice.run.row.point = point.name;
      for (const Setting& option : sweep.slurm) choice.take(option, false);
      size_t stride = runs;
      for (const ValueList* list : lists) {
        stride /= list->size();
        choice.take((*list)[i / stride % list->size()], list->size() > 1);
      }
    }
  }
  return all;
}

std::vector<std::string> columns_of(const SweepFile& sweep) {
  std::vector<std::string> columns;
  const auto add = [&](const std::vector<ValueList>& lists) {
    for (const ValueList& list : lists) {
      const std::string& key = list[0].key;
      if (key != "ranks" && std::count(columns.begin(), columns.end(), key) == 0)
        columns.push_back(key);
    }
  };
  add(sweep.lists);
  for (const Point& point : sweep.points) add(point.lists);
  return columns;
}

/// Compares the names and shapes of the initial weights with the model's. The shards have no boxes,
/// so no values are read.
void check_initial_weights(const Config& config, const compiler::StepProgram& step) {
  const fs::path& start = config.train.branch.empty() ? config.train.init : config.train.branch;
  if (start.empty()) return;
  std::vector<checkpoint::Shard> shards;
  for (const compiler::OwnedParameter& parameter : step.parameters) {
    if (!config.model.is_widened || !parameter.is_mixing)
      shards.push_back({"params/" + parameter.name, parameter.shape});
  }
  if (!hf::is_pretrained(start))
    return checkpoint::check_weights(checkpoint::find_checkpoint(start), shards);
  HostDevice device;
  hf::load_pretrained(start, shards, device);
}

/// Does to a run all that starting it would, short of taking memory. `dir` is the sweep's folder.
RunFacts examine(const Config& config, int ranks, const fs::path& dir) {
  for (const fs::path& start : {config.train.init, config.train.branch}) {
    if (!start.empty() && !fs::exists(start)) throw InputError("{} does not exist", start.string());
  }
  for (const auto& [key, value] : config.spellings) {
    if (!config::names_data(key)) continue;
    for (const std::string& entry : config::split_list(value)) {
      if (!(dir / "").string().starts_with((fs::path(entry) / "").string())) continue;
      throw InputError("the sweep's folder lies in the data's, {}; give another --dir", entry);
    }
  }
  const compiler::ParallelPlan plan(config, ranks);
  const compiler::StepProgram step = fit_peak_rank_program(plan);
  telemetry::check_dumped(plan, step.recompute);
  check_initial_weights(config, step);
  const train::Datasets data = train::open_datasets(config);
  std::vector<std::string> warnings = plan.warnings();
  warnings.insert(warnings.end(), data.warnings.begin(), data.warnings.end());
  int64_t valid_sequences = 0;
  for (const train::ValidationSet& valid : data.valid) valid_sequences += valid.dataset.count();
  return {config::count_parameters(config.model),
          step.program.peak_bytes(),
          step.recompute,
          warnings,
          data.fingerprint,
          valid_sequences};
}

/// Examines each run, unless it has examined one that is alike.
class Examiner {
 public:
  explicit Examiner(fs::path dir) : dir_(std::move(dir)) {}

  const RunFacts& facts_of(const SweepRun& run) {
    std::string settings = fmt::format("{} by {}", run.row.ranks, run.config.ranks_per_node);
    for (const auto& [key, value] : run.config.spellings) {
      if (!leaves_plan_alone(key)) settings.append("\n").append(key).append(value);
    }
    if (errors_.contains(settings)) throw InputError(errors_.at(settings));
    try {
      if (!known_.contains(settings))
        known_.emplace(settings, examine(run.config, run.row.ranks, dir_));
    } catch (const Error& error) {
      errors_[settings] = error.what();
      throw;
    }
    return known_.at(settings);
  }

 private:
  fs::path dir_;
  std::map<std::string, RunFacts> known_;
  std::map<std::string, std::string> errors_;
};

void resolve_run(Combination& choice, const SweepFile& sweep, const std::vector<Setting>& base,
                 int threads) {
  SweepRun& run = choice.run;
  const config::Surroundings around{.config_file = sweep.base,
                                    .threads = threads,
                                    .ranks = run.row.ranks,
                                    .count_epoch = train::count_epoch};
  std::vector<Setting> flags = choice.settings;
  run.config = config::resolve(base, flags, around);
  if (!sweep.is_weak) return;
  flags.push_back({"train.global_batch",
                   std::to_string(run.config.train.global_batch * run.row.ranks), "weak scaling"});
  run.config = config::resolve(base, flags, around);
}

int64_t ranks_per_slurm_node(const SweepRun& run) {
  const auto tasks = run.slurm.find("ntasks-per-node");
  const int64_t count = tasks == run.slurm.end() ? 0 : parse_integer(tasks->second).value_or(0);
  return count < run.row.ranks ? count : 0;
}

/// The rank counts of all the rows that the sweep's results will have.
std::set<int> rank_counts(const std::vector<Combination>& choices, const run::Manifest& earlier,
                          const fs::path& dir) {
  std::set<int> counts;
  for (const Combination& choice : choices) counts.insert(choice.run.row.ranks);
  for (const run::Row& row : earlier.rows) {
    if (row.ranks > 0 && !counts.contains(row.ranks) &&
        (row.folder.empty() || fs::exists(dir / row.folder)))
      counts.insert(row.ranks);
  }
  return counts;
}

/// Whether every run's step is so short that a second thread would gain far less than a second run.
bool are_small(const std::vector<Combination>& choices, const SweepFile& sweep,
               const std::vector<Setting>& base) {
  constexpr double kMostFlopsInAStep = 2e10;
  return std::ranges::all_of(choices, [&](const Combination& choice) {
    try {
      const Config config = config::resolve(base, choice.settings, {sweep.base});
      const auto parameters = static_cast<double>(config::count_parameters(config.model).active);
      return 6 * parameters * static_cast<double>(config.batch_tokens()) < kMostFlopsInAStep;
    } catch (const Error&) {
      return true;  // The run is impossible.
    }
  });
}

int threads_under_slurm(const SweepRun& run) {
  const auto cpus = run.slurm.find("cpus-per-task");
  return cpus == run.slurm.end() ? 1 : static_cast<int>(parse_integer(cpus->second).value_or(1));
}

}  // namespace

run::Manifest Grid::manifest() const {
  run::Manifest manifest{title, columns};
  for (const SweepRun& run : runs) manifest.rows.push_back(run.row);
  return manifest;
}

Grid make_grid(const SweepFile& sweep, const fs::path& dir, Where where, bool is_dry,
               int64_t at_a_time) {
  const std::vector<Setting> base = config::read_settings(sweep.base);
  for (const Setting& setting : base) spelling_of(setting);
  std::vector<Combination> choices = multiply_out(sweep, base);
  Grid grid{.dir = fs::weakly_canonical(fs::absolute(dir)),
            .title = sweep.path.stem().string(),
            .columns = columns_of(sweep),
            .is_weak = sweep.is_weak,
            .digests = run::InputDigests(fs::absolute(dir) / ".sweep-digests")};
  if (is_dry && !fs::exists(grid.dir / "runs")) grid.digests.skip_large_inputs();
  const run::Manifest earlier = run::find_manifest(grid.dir).value_or(run::Manifest{});
  // A rank has the same threads in every run, or more ranks would not mean more hardware.
  const std::set<int> ranks = rank_counts(choices, earlier, grid.dir);
  // The folder's first sweep decides, since a report sets only runs with equal threads side by
  // side.
  grid.has_several_rank_counts = ranks.size() > 1;
  at_a_time = std::min(at_a_time, std::ssize(choices));
  if (ranks.size() == 1) grid.shared_threads = earlier.shared_threads;
  if (ranks.size() == 1 && earlier.rows.empty() && where == Where::Here && at_a_time > 1 &&
      are_small(choices, sweep, base))
    grid.shared_threads = cluster::threads_when_shared(*ranks.begin() * at_a_time);
  int threads_here = cluster::threads_when_shared(*ranks.rbegin());
  if (grid.shared_threads > 0) threads_here = std::min(threads_here, grid.shared_threads);

  Examiner examiner(grid.dir);
  std::vector<Traits> traits(choices.size());
  for (size_t i = 0; i < choices.size(); ++i) {
    SweepRun& run = choices[i].run;
    if (where == Where::Here) {
      run.slurm.clear();
      std::erase_if(run.row.listed, [](const auto& entry) { return is_for_slurm(entry.first); });
    }
    try {
      resolve_run(choices[i], sweep, base,
                  where == Where::Here ? threads_here : threads_under_slurm(run));
      run.config.ranks_per_node = ranks_per_slurm_node(run);
      fill_cells(run.row, run.config, grid.columns);
      static_cast<RunFacts&>(run) = examiner.facts_of(run);
      run.identity.inputs = digest_inputs(run.config, grid.digests);
      traits[i] = traits_of(run, base, choices[i].settings);
    } catch (const Error& error) {
      run.row.error = error.what();
    }
    choices[i].settings = std::vector<Setting>();
  }
  find_variants(traits);

  RunFolders folders(grid, earlier, /*needs_equal_threads=*/ranks.size() > 1);
  std::set<std::string> taken;
  std::set<std::pair<std::string, std::string>> shown;
  grid.runs.reserve(choices.size());
  for (size_t i = 0; i < choices.size(); ++i) {
    SweepRun& run = choices[i].run;
    const bool is_possible = run.row.error.empty();
    if (is_possible) {
      folders.place(run, traits[i]);
      run.is_repeat = !taken.insert(run.row.folder).second;
      run.config.run.dir = grid.dir / run.row.folder;
      run.config.spellings["run.dir"] = config::quote(run.config.run.dir.string());
    }
    if (shown.emplace(run.row.point, is_possible ? run.row.folder : run.row.name()).second)
      grid.runs.push_back(std::move(run));
  }
  return grid;
}

void fill_cells(run::Row& row, const Config& config, const std::vector<std::string>& columns) {
  for (const std::string& key : columns) {
    if (!config.spellings.contains(key)) continue;
    row.cells[key] = config.spellings.at(key);
    if (!ignores(config, key)) continue;
    row.cells.erase(key);
    row.listed.erase(key);
  }
}

}  // namespace braid::sweep
