#include <fcntl.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/replace.hpp>
#include <set>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/base/random.h"
#include "braid/base/text.h"
#include "braid/tools/report/user_files.h"
#include "braid/tools/sweep/launch.h"
#include "braid/tools/sweep/slurm_site.h"

namespace braid::sweep {
namespace {

namespace fs = std::filesystem;

// Names and paths reach both scripts as arguments, and are never part of their text.
constexpr std::string_view kTrainScript =
#include "train.sbatch.inc"
    ;
constexpr std::string_view kResultsScript =
#include "results.sbatch.inc"
    ;

/// An error of sbatch.
class Refusal : public Error {
 public:
  using Error::Error;
};

std::string flag(const std::string& option, const std::string& value) {
  return value.empty() || lowercase(value) == "true" ? "--" + option
                                                     : fmt::format("--{}={}", option, value);
}

std::string output_flag(const fs::path& log) {
  return flag("output", boost::replace_all_copy(log.string(), "%", "%%"));
}

/// The scripts take their settings as arguments, since the job may get no environment.
std::string program_setting() {
  std::string program = environment("BRAID_BIN");
  if (program.empty()) program = own_program();
  if (program.find('/') != std::string::npos) program = fs::absolute(program);
  return "BRAID_BIN=" + program;
}

/// A job has no place to load modules, so it needs this environment, whatever the site's default.
std::string export_of(const SweepRun& run) {
  if (run.slurm.contains("export")) return run.slurm.at("export");
  const std::string list = environment("SBATCH_EXPORT");
  const std::string name = lowercase(list);
  if (name.empty() || name == "none" || name == "nil") return "ALL";
  return name == "all" || name.starts_with("all,") ? list : "ALL," + list;
}

/// `clusters` is where the job may go, or empty.
Command sbatch_for(const SweepRun& run, const fs::path& dir, const std::string& job_name,
                   const std::string& clusters) {
  run::Values options = run.slurm;
  options["export"] = export_of(run);
  options.erase("cluster");
  if (!clusters.empty()) options["clusters"] = clusters;
  options["ntasks"] = std::to_string(run.row.ranks);
  if (options.contains("ntasks-per-node")) {
    const int64_t nodes =
        ceil_div(run.row.ranks, parse_integer(options["ntasks-per-node"]).value_or(1));
    options["nodes"] = std::to_string(nodes);
    options["ntasks-per-node"] = std::to_string(ceil_div(run.row.ranks, nodes));
  }
  options.emplace("cpus-per-task", std::to_string(run.config.train.threads));
  const bool asks_for_gpus = std::any_of(options.begin(), options.end(), [](const auto& option) {
    return option.first.starts_with("gpus") || option.first == "gres" ||
           option.first == "tres-per-task";
  });
  if (run.config.train.device == backend::DeviceKind::Cuda && !asks_for_gpus && !defaults_to_gpus())
    options["gpus-per-task"] = "1";
  Command command{"sbatch", "--parsable", flag("job-name", job_name), flag("chdir", dir),
                  output_flag(run.config.run.dir / run::Manifest::kLog)};
  for (const auto& [option, value] : options) command.push_back(flag(option, value));
  const fs::path& run_dir = run.config.run.dir;
  command.insert(command.end(), {dir / "train.sbatch", program_setting(),
                                 "BRAID_EVENTS=" + (run_dir / run::Manifest::kEvents).string(),
                                 "BRAID_LAUNCHER=" + environment("BRAID_LAUNCHER"),
                                 run_dir / run::Manifest::kLaunched});
  return command;
}

/// What follows the semicolon in sbatch's JOB;CLUSTER, if it has one.
std::string cluster_in(const std::string& job) {
  const std::vector<std::string> parts = split_text(job, ';');
  return parts.size() == 2 ? parts[1] : "";
}

/// Where a grid's jobs go. All names are empty if every job stays on the local cluster.
class Clusters {
 public:
  Clusters(const Grid& grid, std::string fallback) : fallback_(std::move(fallback)) {
    std::set<std::string> lists;
    for (const SweepRun& run : grid.runs) {
      if (!run.runs()) continue;
      lists.insert(of(run));
      // The options may have changed since.
      const fs::path job = run.config.run.dir / kSlurmJobFile;
      if (fs::exists(job) && !is_settled(run)) lists.insert(cluster_in(read_file(job)));
    }
    if (lists.size() > 1 && lists.erase("") > 0) {
      const std::string local = local_cluster();
      lists.insert(local);
      if (fallback_.empty()) fallback_ = local;
    }
    std::set<std::string> names;
    for (const std::string& list : lists) {
      for (const std::string& name : split_text(list, ',')) names.insert(name);
    }
    all_ = names.contains("all") ? "all" : fmt::format("{}", fmt::join(names, ","));
  }

  /// Those to which the run may be submitted.
  std::string of(const SweepRun& run) const {
    for (const char* option : {"clusters", "cluster"}) {
      if (run.slurm.contains(option)) return run.slurm.at(option);
    }
    return fallback_;
  }

  /// Those that may have a job of the grid.
  const std::string& all() const { return all_; }

 private:
  std::string fallback_;
  std::string all_;
};

/// Returns sbatch's JOB or JOB;CLUSTER, or throws a Refusal.
std::string submit_run(const SweepRun& run, const Command& sbatch) {
  const fs::path& dir = run.config.run.dir;
  fs::create_directories(dir);
  const File log(dir / run::Manifest::kLog, O_WRONLY | O_CREAT | O_APPEND);
  note_attempt(run, log);
  std::vector<std::string> lines;
  try {
    lines = split_text(output_of(sbatch), '\n');
  } catch (const Error& error) {
    if (!is_submit_limit(error.what())) note_failure(run, log, error.what());
    throw Refusal(error.what());
  }
  std::string job = lines.empty() ? "" : lines.back();
  replace_file(dir / kSlurmJobFile, job);
  return job;
}

/// The job that writes the results takes one task, and only the options that a site may insist on.
/// It goes to `cluster`, where those of `like` are known to be valid.
Command results_job(const Grid& grid, const std::string& prefix, const Clusters& clusters,
                    const SweepRun& like, const std::string& cluster) {
  Command command{"bash", grid.dir / "results.sbatch", program_setting(),
                  "BRAID_CLUSTERS=" + clusters.all(),
                  "BRAID_CLUSTER=" + (cluster.empty() ? clusters.of(like) : cluster)};
  command.insert(command.end(),
                 {grid.dir, prefix, flag("chdir", grid.dir), output_flag(grid.dir / "results.log"),
                  flag("export", export_of(like))});
  for (const char* option :
       {"account", "constraint", "partition", "qos", "reservation", "time", "wckey"}) {
    if (like.slurm.contains(option)) command.push_back(flag(option, like.slurm.at(option)));
  }
  return command;
}

void write_script(const std::filesystem::path& path, std::string_view script) {
  // Every release's script begins with the same two lines.
  const std::string_view head = script.substr(0, script.find('\n', script.find('\n') + 1));
  report::keep_user_file(path, [&](std::string_view start) { return start.starts_with(head); });
  replace_file(path, script);
}

}  // namespace

std::string slurm_name_prefix(const fs::path& canonical_dir) {
  return fmt::format("braid-{:06x}-", hash(0, canonical_dir.string()) >> 40U);
}

void submit_to_slurm(const Grid& grid) {
  std::string fallback = default_clusters();
  clean_slurm_environment();
  const Clusters clusters(grid, std::move(fallback));
  std::map<std::string, QueuedJob> queued = queued_jobs(clusters.all());
  write_script(grid.dir / "train.sbatch", kTrainScript);
  write_script(grid.dir / "results.sbatch", kResultsScript);
  const std::string prefix = slurm_name_prefix(grid.dir);

  const SweepRun* like = &grid.runs.front();
  std::string its_cluster;
  std::set<run::Values> full;  // A limit may be that of one account, partition or QOS.
  std::string limit;
  int64_t left_out = 0;
  const auto place = [&](const SweepRun& run) -> std::string {
    if (is_settled(run)) return "has nothing left to do";
    const std::string job_name = prefix + fs::path(run.row.folder).filename().string();
    if (queued.contains(job_name)) {
      like = &run;
      its_cluster = queued[job_name].cluster;
      return "is already in the queue";
    }
    if (!full.contains(run.slurm)) {
      try {
        const std::string job =
            submit_run(run, sbatch_for(run, grid.dir, job_name, clusters.of(run)));
        like = &run;
        its_cluster = cluster_in(job);
        return job.empty() ? "is submitted" : "is job " + boost::replace_all_copy(job, ";", " on ");
      } catch (const Refusal& error) {
        if (!is_submit_limit(error.what())) return fmt::format("has failed: {}", error.what());
        limit = error.what();
        full.insert(run.slurm);
      }
    }
    ++left_out;
    return "must wait for room in the queue";
  };
  for (const SweepRun& run : grid.runs) {
    if (run.runs())
      log_info(
          fmt::format("{} {}", run.row.name().empty() ? "the run" : run.row.name(), place(run)));
  }

  try {
    // One that is running may have seen the queue before these jobs were in it.
    const std::string news =
        queued[prefix + "results"].is_pending
            ? "a job that writes the results is in the queue"
            : output_of(results_job(grid, prefix, clusters, *like, its_cluster));
    for (const std::string& line : split_text(news, '\n')) log_info(line);
  } catch (const Error& error) {
    if (left_out == 0) {
      throw Error("no job will write the results, so run this again once the others have ended: {}",
                  error.what());
    }
  }
  if (left_out > 0) {
    throw Error(
        "the site's limit on submitted jobs leaves out {}, so run this again once some jobs have "
        "ended: {}",
        counted(left_out, "run"), limit);
  }
}

}  // namespace braid::sweep
