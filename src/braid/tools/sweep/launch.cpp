#include "braid/tools/sweep/launch.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <csignal>
#include <list>
#include <thread>

#include "braid/base/log.h"
#include "braid/base/units.h"
#include "braid/cluster/stop_requests.h"
#include "braid/run/job_events.h"
#include "braid/tools/report/run_record.h"

namespace braid::sweep {
namespace {

namespace fs = std::filesystem;

bool is_told_to_stop() { return cluster::stop_request(0) != cluster::Stop::None; }

/// A killed sweep leaves its job to save and end. Until then the job holds the log, as its
/// launcher's output, and the run's lock. Returns false if a signal comes first.
bool await_earlier_job(const fs::path& dir, const File& log) {
  const auto is_log_held = [&] {
    return ::flock(log.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  };
  for (bool has_said = false; is_log_held() || run::RunLock::is_taken(dir).value_or(false);) {
    if (!std::exchange(has_said, true))
      log_info(fmt::format("waiting for the job that is still in {}", dir.string()));
    if (is_told_to_stop()) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return true;
}

std::string outcome_of(const SweepRun& run) {
  const report::RunRecord record = report::read_record(run.config.run.dir, run.row);
  if (!record.status.error.empty()) return record.state() + ": " + record.status.error;
  std::string text(name_of(record.status.state));
  for (const char* metric : {"loss", "valid_loss"}) {
    if (const auto value = record.last(metric)) text += fmt::format(", {} {:.4f}", metric, *value);
  }
  return text;
}

/// A run that this process has started.
class Attempt {
 public:
  Attempt(const SweepRun& run, std::string name, const File& log, const Command& mpirun,
          Room::Seat seat)
      : run_(run),
        name_(std::move(name)),
        launcher_(mpirun.at(0)),
        log_(log.descriptor(), run.config.run.dir / run::Manifest::kLog),
        seat_(std::move(seat)),
        process_(prepare(mpirun), log_, log_) {}

  /// Passes a request to stop on, and says how the run has ended once it has.
  bool has_ended(run::RunLock& lock) {
    const std::optional<int> status = process_.poll();
    // The signal is repeated, since ranks that have not started yet miss it.
    if (!status && is_told_to_stop() && now_seconds() - warned_at_ >= 5) {
      process_.signal(SIGUSR1);
      warned_at_ = now_seconds();
    }
    if (!status) return false;
    if (*status == Process::kCannotRun) {
      note_failure(run_, log_, "cannot run " + launcher_);
    } else if (*status != 0 && !is_told_to_stop() &&
               run::read_status(run_.config.run.dir).state != run::RunState::Failed) {
      note_failure(run_, log_, fmt::format("{} ended with status {}", launcher_, *status));
    }
    lock.expect_in_place();
    log_info(fmt::format("{}: after {}, {}", name_, format_duration(now_seconds() - start_),
                         outcome_of(run_)));
    return true;
  }

  const Room::Seat& seat() const { return seat_; }

 private:
  Command prepare(Command command) const {
    const fs::path& dir = run_.config.run.dir;
    note_attempt(run_, log_);
    if (!seat_.gpus.empty()) {
      command.insert(command.begin(),
                     {"env", fmt::format("CUDA_VISIBLE_DEVICES={}", fmt::join(seat_.gpus, ","))});
    }
    command.insert(command.end(),
                   {"-np", std::to_string(run_.row.ranks), own_program(), "train",
                    dir / run::Manifest::kLaunched, "--events", dir / run::Manifest::kEvents});
    return command;
  }

  const SweepRun& run_;
  std::string name_, launcher_;
  File log_;
  Room::Seat seat_;
  Process process_;
  double start_ = now_seconds(), warned_at_ = -INFINITY;
};

}  // namespace

bool is_settled(const SweepRun& run) {
  const run::Status status = run::read_status(run.config.run.dir);
  return status.state == run::RunState::Finished || status.has_diverged;
}

void note_attempt(const SweepRun& run, const File& log) {
  fs::remove(run.config.run.dir / kSlurmJobFile);
  replace_file(run.config.run.dir / run::Manifest::kLaunched, to_ini(run.config));
  replace_file(run.config.run.dir / run::Manifest::kEvents, "");
  log.write(fmt::format("sweep: starting {}\n", run.row.name()));
}

void note_failure(const SweepRun& run, const File& log, const std::string& error) {
  run::JobEvents(run.config.run.dir / run::Manifest::kEvents).failed(error);
  log.write(fmt::format("\nbraid: {}\n", error));
}

bool run_here(const Grid& grid, const Command& mpirun, Room room, run::RunLock& lock) {
  cluster::listen_for_stop_requests();
  std::list<Attempt> attempts;
  const auto watch = [&] {
    std::this_thread::sleep_for(Process::kPollEvery);
    attempts.remove_if([&](Attempt& attempt) {
      if (!attempt.has_ended(lock)) return false;
      room.give_back(attempt.seat());
      return true;
    });
  };
  for (size_t i = 0; i < grid.runs.size(); ++i) {
    const SweepRun& run = grid.runs[i];
    if (!run.runs()) continue;
    std::optional<Room::Seat> seat;
    while (!(seat = room.take(run))) watch();
    if (is_told_to_stop()) break;
    const std::string name = fmt::format("[{}/{}] {}", i + 1, grid.runs.size(), grid.name_of(run));
    const fs::path& dir = run.config.run.dir;
    lock.expect_in_place();
    fs::create_directories(dir);
    const File log(dir / run::Manifest::kLog, O_WRONLY | O_CREAT | O_APPEND);
    if (!await_earlier_job(dir, log)) break;
    if (is_settled(run)) {
      log_info(fmt::format("{}: had already {}", name, outcome_of(run)));
      room.give_back(*seat);
      continue;
    }
    log_info(fmt::format("{}: training in {}", name, run.row.folder));
    attempts.emplace_back(run, name, log, mpirun, *seat);
  }
  while (!attempts.empty()) watch();
  return !is_told_to_stop();
}

}  // namespace braid::sweep
