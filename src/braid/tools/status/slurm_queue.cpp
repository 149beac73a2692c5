#include "braid/tools/status/slurm_queue.h"

#include <sys/stat.h>

#include <algorithm>
#include <sstream>

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/tools/sweep/process.h"
#include "braid/tools/sweep/slurm_site.h"

namespace braid::status {
namespace {

std::vector<SlurmJob> parse_queue(const std::string& listing) {
  std::vector<SlurmJob> jobs;
  for (const std::string& line : split_text(listing, '\n')) {
    SlurmJob job;
    std::string start;
    if (!(std::istringstream(line) >> job.id >> job.state >> start >> job.name)) continue;
    if (const std::optional<int64_t> time = parse_integer(start))
      job.started_at =
          std::chrono::file_clock::from_sys(std::chrono::system_clock::from_time_t(*time));
    jobs.push_back(std::move(job));
  }
  return jobs;
}

}  // namespace

SlurmQueue::SlurmQueue(const std::filesystem::path& dir) {
  struct stat found {};
  if (::stat(dir.c_str(), &found) == 0) owner_ = found.st_uid;
  sweep::clean_slurm_environment();
}

const std::optional<std::vector<SlurmJob>>& SlurmQueue::jobs(const std::string& cluster) {
  if (std::ranges::count(asked_, cluster) > 0) return answers_[cluster];
  asked_.push_back(cluster);
  // Without its controller, squeue goes on trying for a long time.
  sweep::Command command{"timeout", "15", "env", "SLURM_TIME_FORMAT=%s", "squeue"};
  command.insert(command.end(), {"--noheader", "--all", "--array", "--format=%A %T %S %j",
                                 fmt::format("--user={}", owner_)});
  if (!cluster.empty()) command.push_back("--clusters=" + cluster);
  try {
    return answers_[cluster] = parse_queue(sweep::output_of(command));
  } catch (const Error&) {
    return answers_[cluster];
  }
}

}  // namespace braid::status
