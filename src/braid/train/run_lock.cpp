#include "braid/train/run_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/comm/interfaces.h"

namespace braid::train {

RunLock::RunLock(const std::filesystem::path& dir, std::string_view setting)
    : file_(dir / ".lock", O_RDWR | O_CREAT),
      is_held_(::flock(file_.descriptor(), LOCK_EX | LOCK_NB) == 0) {
  if (!is_held_ && errno == EWOULDBLOCK) {
    throw InputError(
        "{0} {1} is in use by another job ({2}); stop that, or give this one another {0}", setting,
        dir.string(), file_.read_all());
  }
  const std::string job = environment("SLURM_JOB_ID");
  file_.resize(0);
  file_.write(fmt::format("{}process {} on {}", job.empty() ? "" : "Slurm job " + job + ", ",
                          ::getpid(), comm::host_name()));
}

}  // namespace braid::train
