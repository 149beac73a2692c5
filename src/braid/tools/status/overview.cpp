#include "braid/tools/status/overview.h"

#include <set>

#include "braid/base/error.h"
#include "braid/tools/report/run_record.h"
#include "braid/tools/sweep/launch.h"

namespace braid::status {
namespace {

namespace fs = std::filesystem;

/// Rows that have the same take equally long.
run::Values workload_of(const run::Row& row) {
  run::Values workload = row.cells;
  std::erase_if(workload, [](const auto& cell) { return sweep::leaves_plan_alone(cell.first); });
  workload.insert({{"point", row.point}, {"ranks", std::to_string(row.ranks)}});
  return workload;
}

/// A sweep's own process goes on training as many runs at a time as it does now, and Slurm trains
/// all side by side.
void estimate_end(Overview& overview, const std::vector<run::Row>& rows) {
  std::map<run::Values, double> durations;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Standing& run = overview.runs[i];
    if (run.last_step && run.last.step_seconds)
      durations[workload_of(rows[i])] = run.seconds_for(*run.last_step).value_or(0);
  }
  const bool is_local = overview.sweep && overview.sweep->life == Life::Alive;
  const std::set<State> waiting{State::Starting, State::Pending, State::Stopped, State::Killed};
  std::set<std::string> counted;  // Rows that are the same run have one folder.
  double work = 0, at_a_time = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Standing& run = overview.runs[i];
    const bool is_next = is_local && waiting.contains(run.state);
    if ((!is_next && !run.may_go_on) || !counted.insert(rows[i].folder).second) continue;
    std::optional<double> seconds = is_next ? run.seconds_of_work() : run.seconds_left();
    if (const auto alike = durations.find(workload_of(rows[i]));
        !seconds && is_next && alike != durations.end())
      seconds = alike->second;
    if (!seconds) ++overview.without_estimate;
    overview.seconds_left = std::max(overview.seconds_left, seconds.value_or(0));
    work += seconds.value_or(0);
    at_a_time += run.is_alive ? 1 : 0;
  }
  if (is_local)
    overview.seconds_left = std::max(overview.seconds_left, work / std::max(at_a_time, 1.0));
}

Overview overview_of_sweep(const fs::path& dir, SlurmQueue& queue) {
  const run::Manifest manifest = run::read_manifest(dir);
  std::vector<fs::path> dirs{dir};
  for (const run::Row& row : manifest.rows) {
    if (row.error.empty()) dirs.push_back(dir / row.folder);
  }
  const std::vector<Job> jobs = watch_jobs(dirs);
  Overview overview{.dir = dir, .sweep = jobs[0]};
  const std::string prefix = sweep::slurm_name_prefix(fs::canonical(dir));
  size_t next = 1;
  for (const run::Row& row : manifest.rows) {
    Standing run{.state = State::Impossible, .detail = row.error};
    if (row.error.empty()) {
      run = read_standing(dirs[next], jobs[next], queue, prefix + dirs[next].filename().string());
      ++next;
    }
    run.name = row.name().empty() ? manifest.title : row.name();
    overview.runs.push_back(std::move(run));
  }
  estimate_end(overview, manifest.rows);
  return overview;
}

}  // namespace

bool Overview::is_alive() const {
  return (sweep && sweep->life != Life::None) || std::ranges::any_of(runs, &Standing::is_alive);
}

bool Overview::may_go_on() const {
  return is_alive() || std::ranges::any_of(runs, &Standing::may_go_on);
}

Overview read_overview(const fs::path& dir, SlurmQueue& queue) {
  if (!fs::is_directory(dir)) throw InputError("{} is no folder", dir.string());
  if (report::is_sweep(dir)) return overview_of_sweep(dir, queue);
  if (std::ranges::none_of(std::array{"status.json", ".lock", run::Manifest::kLaunched},
                           [&](const char* name) { return fs::exists(dir / name); })) {
    throw InputError("{} is not the folder of a run or a sweep: it has no status.json or {}",
                     dir.string(), run::Manifest::kFile);
  }
  Overview overview{dir, {read_standing(dir, watch_jobs({dir})[0], queue, "")}};
  overview.runs[0].name = fs::canonical(dir).filename();
  return overview;
}

}  // namespace braid::status
