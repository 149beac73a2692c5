#include "braid/tools/status/standing.h"

#include <fcntl.h>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/base/units.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/config.h"
#include "braid/run/manifest.h"
#include "braid/run/status.h"
#include "braid/tools/sweep/launch.h"

namespace braid::status {
namespace {

namespace fs = std::filesystem;
using run::RunState;

constexpr double kLeastStallSeconds = 120;
constexpr double kLeastStallSteps = 20;
constexpr double kSecondsToRequeue = 30;

/// When the last of these files was written, if any exists. Opening one makes NFS ask its server.
std::optional<fs::file_time_type> last_written(const fs::path& dir,
                                               std::initializer_list<const char*> names) {
  std::optional<fs::file_time_type> last;
  for (const char* name : names) {
    if (fs::is_regular_file(dir / name))
      last = std::max(last, std::optional(fs::last_write_time(File(dir / name, O_RDONLY).link())));
  }
  return last;
}

void read_progress(Standing& run) {
  int64_t validation_period = 0;
  for (const char* name : {"config.ini", run::Manifest::kLaunched}) {
    const fs::path file = run.dir / name;
    if (run.steps || !fs::is_regular_file(file)) continue;
    try {
      const Config::Train train = config::resolve_saved(config::read_config_text(file), file).train;
      run.steps = train.steps;
      run.last_step = train.stop_after > 0 ? std::min(train.stop_after, train.steps) : train.steps;
      validation_period = train.eval_every;
    } catch (const InputError& error) {
      run.detail = error.what();
    }
  }
  run.last = read_last_steps(run.dir / "metrics.jsonl", validation_period);
  if (run.last.skipped > 0 && run.detail.empty())
    run.detail =
        fmt::format("optim.skip_above skipped the last {}", counted(run.last.skipped, "step"));
  const std::vector<int64_t> saved = checkpoint::Folder::of_run(run.dir).steps();
  if (!saved.empty()) run.checkpoint = saved.back();
}

void conclude(Standing& run, State state, const std::string& detail) {
  run.state = state;
  run.detail = detail + (detail.empty() || run.detail.empty() ? "" : "; ") + run.detail;
}

/// For a job that is in the folder and has not recorded its end.
void judge_job(Standing& run, const Job& job, bool has_started) {
  const run::LockSighting& lock = job.lock;
  run.is_alive = run.may_go_on = true;
  if (job.life == Life::Suspended) {
    return conclude(run, State::Suspended,
                    lock.holder + (lock.is_suspended ? "" : " has the lock, but no heartbeat"));
  }
  if (!has_started) return conclude(run, State::Starting, lock.holder);
  // Both times are the file system's, where the job has a heartbeat.
  const fs::file_time_type now = lock.heartbeat.value_or(fs::file_time_type::clock::now());
  const double idle =
      seconds_between(last_written(run.dir, {"metrics.jsonl", "status.json"}).value_or(now), now);
  if (idle < std::max(kLeastStallSeconds, kLeastStallSteps * run.last.step_seconds.value_or(0)))
    return conclude(run, State::Running, lock.holder);
  conclude(run, State::Stalled,
           fmt::format("{} has ended no step for {}: it hangs, or is slow to validate or save",
                       lock.holder, format_duration(idle)));
}

/// For a run without a job in its folder. Returns whether Slurm's answer is its state.
bool judge_by_slurm(Standing& run, const SlurmJob& job) {
  const std::string name = "Slurm job " + job.id;
  const auto seen = last_written(run.dir, {".lock", "status.json"});
  run.may_go_on = true;
  if (job.state == "SUSPENDED" || job.state == "STOPPED") {
    run.is_alive = true;
    conclude(run, State::Suspended, name);
  } else if (job.state != "RUNNING" && job.state != "COMPLETING") {
    conclude(run, State::Queued, fmt::format("{} is {}", name, lowercase(job.state)));
  } else if (job.state == "RUNNING" && job.started_at >= seen) {
    run.is_alive = true;
    conclude(run, State::Starting, name);
  } else {
    // The job has outlived the ranks. It is about to requeue itself, or it is a user's shell.
    run.may_go_on = job.state == "COMPLETING" || (seen && seconds_since(*seen) < kSecondsToRequeue);
    return false;
  }
  return true;
}

void judge_without_job(Standing& run, const run::Status& status, const Job& job, SlurmQueue& queue,
                       const std::string& job_name) {
  const fs::path submitted = run.dir / sweep::kSlurmJobFile;
  std::vector<std::string> id{job.lock.slurm_job.empty() ? status.slurm_job : job.lock.slurm_job};
  if (fs::is_regular_file(submitted)) id = split_text(read_file(submitted), ';');
  if (!id.empty() && !id[0].empty() && !status.has_diverged) {
    const auto& jobs = queue.jobs(id.size() > 1 ? id[1] : "");
    if (!jobs) {
      conclude(run, run.state, "squeue does not answer about Slurm job " + id[0]);
      run.may_go_on = status.state == RunState::Pending;
    } else {
      // Where a site refuses to requeue, a new job goes on under the old name.
      for (const SlurmJob& one : *jobs) {
        if ((one.id == id[0] || one.name == job_name) && judge_by_slurm(run, one)) return;
      }
      if (status.state == RunState::Pending)
        return conclude(run, State::Killed, "Slurm job " + id[0] + " has ended before it began");
    }
  }
  if (status.state == RunState::Failed) return conclude(run, State::Failed, status.error);
  if (status.state == RunState::Stopped) return conclude(run, State::Stopped, "");
  if (status.state == RunState::Pending && job.lock.holder.empty())
    return conclude(run, State::Pending, "");
  conclude(run, State::Killed,
           job.lock.holder.empty() ? "no job holds its folder" : job.lock.holder + " is gone");
}

void judge(Standing& run, Job job, SlurmQueue& queue, const std::string& job_name) {
  if (!job.fault.empty()) throw Error(job.fault);
  const run::Status status = run::read_status(run.dir);
  run.last.step = std::max(run.last.step, status.step);
  // A job may have come since the folder was watched.
  if (const run::LockSighting lock = run::RunLock::look_at(run.dir);
      lock.taken_at > job.lock.taken_at)
    job = {Life::Alive, lock};
  const bool is_own_status = last_written(run.dir, {"status.json"}) >= job.lock.taken_at;
  const bool has_ended = status.state != RunState::Running && status.state != RunState::Pending;
  if (job.life != Life::None && !(has_ended && is_own_status))
    return judge_job(run, job, is_own_status && status.state == RunState::Running);
  if (status.state == RunState::Finished) return conclude(run, State::Finished, "");
  judge_without_job(run, status, job, queue, job_name);
}

}  // namespace

std::string_view name_of(State state) {
  constexpr std::array<std::string_view, 12> kNames{
      "finished", "running", "starting", "stalled", "suspended",  "queued",
      "pending",  "stopped", "killed",   "failed",  "impossible", "unknown"};
  return kNames.at(static_cast<size_t>(state));
}

std::optional<double> Standing::seconds_for(int64_t count) const {
  if (!last.step_seconds) return std::nullopt;
  return static_cast<double>(count) * *last.step_seconds;
}

std::optional<double> Standing::seconds_of_work() const {
  return last_step ? seconds_for(std::max<int64_t>(*last_step - last.step, 0)) : std::nullopt;
}

Standing read_standing(const fs::path& dir, const Job& job, SlurmQueue& queue,
                       const std::string& job_name) {
  Standing run{.dir = dir};
  try {
    read_progress(run);
    judge(run, job, queue, job_name);
  } catch (const std::runtime_error& error) {
    run.is_alive = run.may_go_on = job.life != Life::None;
    conclude(run, State::Unknown, error.what());
  }
  return run;
}

}  // namespace braid::status
