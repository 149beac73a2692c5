#include "braid/run/run_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/comm/topology/interfaces.h"

namespace braid::run {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kLockFile = ".lock";
constexpr auto kHeartbeat = 1s;
constexpr int kMissedHeartbeats = 5;

uint64_t inode_of(const fs::path& path) {
  struct stat found {};
  return ::stat(path.c_str(), &found) == 0 ? found.st_ino : 0;
}

/// The job that a lock file names. A job that ends in good order empties the file.
struct Holder {
  std::string host;
  int process = 0;
  std::string slurm_job;
  uint64_t folder = 0;   ///< Its inode, by which a copy of the folder differs.
  int64_t taken_at = 0;  ///< In milliseconds since 1970.
  NLOHMANN_DEFINE_TYPE_INTRUSIVE_WITH_DEFAULT(Holder, host, process, slurm_job, folder, taken_at)

  static std::optional<Holder> in(const std::string& text) try {
    return nlohmann::json::parse(text).get<Holder>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }

  bool may_be_alive() const {
    return host != comm::host_name() || ::kill(process, 0) == 0 || errno != ESRCH;
  }

  bool is_suspended_here() const {
    std::string status;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
    return host == comm::host_name() && status.find(") T ") != std::string::npos;
  }
};

/// The first release names the holder in words.
std::string describe_holder(const std::string& text) {
  const std::optional<Holder> holder = Holder::in(text);
  if (!holder) return text;
  return fmt::format("{}process {} on {}",
                     holder->slurm_job.empty() ? "" : "Slurm job " + holder->slurm_job + ", ",
                     holder->process, holder->host);
}

// Opening the file makes NFS ask its server.
fs::file_time_type last_heartbeat(const fs::path& file) {
  return fs::last_write_time(File(file, O_RDONLY).link());
}

/// Whether the file names a job that may be alive in this folder, and that has touched it within
/// `age`.
bool is_recent(const fs::path& file, std::chrono::seconds age) {
  const std::optional<Holder> holder = Holder::in(read_file(file));
  return holder && holder->folder == inode_of(file.parent_path()) && holder->may_be_alive() &&
         fs::file_time_type::clock::now() - last_heartbeat(file) < age;
}

/// Watches the file for a few seconds, if it has to, since hosts' clocks differ.
bool has_live_holder(const fs::path& file) {
  const std::optional<Holder> holder = Holder::in(read_file(file));
  if (holder && holder->folder == inode_of(file.parent_path()) && holder->is_suspended_here())
    return true;
  if (!is_recent(file, 1h)) return false;
  const fs::file_time_type before = last_heartbeat(file);
  for (int missed = 0; missed < kMissedHeartbeats; ++missed) {
    std::this_thread::sleep_for(kHeartbeat);
    if (last_heartbeat(file) != before) return is_recent(file, 1h);
  }
  return false;
}

/// Whether the system refuses the lock because another process has it. POSIX allows either code.
bool is_locked_by_another(const File& file) {
  const struct flock whole { .l_type = F_WRLCK };
  return ::fcntl(file.descriptor(), F_OFD_SETLK, &whole) != 0 &&
         (errno == EAGAIN || errno == EACCES);
}

/// Asks the system about the lock, without taking it.
bool shows_lock(const fs::path& file) {
  struct flock whole {
    .l_type = F_RDLCK
  };
  return ::fcntl(File(file, O_RDONLY).descriptor(), F_OFD_GETLK, &whole) == 0 &&
         whole.l_type != F_UNLCK;
}

}  // namespace

RunLock::RunLock(fs::path dir, std::string_view setting)
    : setting_(setting),
      holder_(nlohmann::json(Holder{comm::host_name(), ::getpid(), environment("SLURM_JOB_ID"),
                                    inode_of(dir),
                                    std::chrono::system_clock::now().time_since_epoch() / 1ms})
                  .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)),
      folder_(dir, O_PATH),
      dir_(std::move(dir)) {
  lock();
  heartbeat_ = std::jthread([this](const std::stop_token& stop) {
    std::condition_variable_any never;
    std::unique_lock guard(mutex_);
    while (!never.wait_for(guard, stop, kHeartbeat, [&] { return stop.stop_requested(); })) {
      if (file_) ::futimens(file_->descriptor(), nullptr);
    }
  });
}

RunLock::~RunLock() {
  heartbeat_ = {};
  try {
    if (file_ && read_file(file_->link()) == holder_) file_->resize(0);
  } catch (const Error& error) {
    log_warning(error.what());
  }
}

void RunLock::lock() {
  const fs::path path = dir_ / kLockFile;
  file_.emplace(path, O_RDWR | O_CREAT);
  if (is_locked_by_another(*file_) || (read_file(path) != holder_ && has_live_holder(path))) {
    throw InputError(
        "{0} {1} is in use by another job ({2}); stop that, or give this one another {0}", setting_,
        dir_.string(), describe_holder(read_file(path)));
  }
  file_->write(holder_);
  file_->resize(std::ssize(holder_));
  file_->sync();
}

fs::path RunLock::dir() {
  const std::lock_guard guard(mutex_);
  if (!folder_.is_at(dir_)) {
    const fs::path moved = fs::read_symlink(folder_.link());
    if (!folder_.is_at(moved)) {
      throw Error("{} {} has been deleted, or moved out of this job's sight", setting_,
                  dir_.string());
    }
    log_warning(fmt::format("{} has been moved to {}, so this job goes on there", dir_.string(),
                            moved.string()));
    dir_ = moved;
  }
  const fs::path path = dir_ / kLockFile;
  // Asked first: if another job takes over just after the next check, this one must not lock again.
  const bool is_held = file_ && file_->is_at(path);
  if (const std::string found = fs::exists(path) ? read_file(path) : holder_; found != holder_) {
    throw Error("another job{} has taken over {} {}, so this one writes nothing more",
                found.empty() ? "" : " (" + describe_holder(found) + ")", setting_, dir_.string());
  }
  if (!is_held) lock();
  return dir_;
}

void RunLock::expect_in_place() {
  if (!folder_.is_at(dir_)) {
    throw Error("{} {} has been moved or deleted; to go on, run again where it is now", setting_,
                dir_.string());
  }
  dir();
}

std::optional<bool> RunLock::is_taken(const fs::path& dir) {
  const fs::path path = dir / kLockFile;
  if (!fs::exists(path)) return std::nullopt;
  return shows_lock(path) || is_recent(path, 30s);
}

LockSighting RunLock::look_at(const fs::path& dir) {
  const fs::path path = dir / kLockFile;
  if (!fs::is_regular_file(path)) return {};
  const std::string text = read_file(path);
  const std::optional<Holder> holder = Holder::in(text);
  LockSighting seen{.holder = describe_holder(text), .is_locked = shows_lock(path)};
  if (!holder) return seen;
  if (!seen.is_locked && holder->folder != inode_of(dir)) return {};
  seen.slurm_job = holder->slurm_job;
  seen.has_exited = !holder->may_be_alive();
  seen.is_suspended = holder->is_suspended_here();
  seen.taken_at =
      std::chrono::file_clock::from_sys(std::chrono::sys_days() + holder->taken_at * 1ms);
  seen.heartbeat = last_heartbeat(path);
  return seen;
}

}  // namespace braid::run
