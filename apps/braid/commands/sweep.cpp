#include <unistd.h>

#include <set>

#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/cluster/affinity.h"
#include "braid/run/run_lock.h"
#include "braid/tools/report/report.h"
#include "braid/tools/report/user_files.h"
#include "braid/tools/sweep/earlier_rows.h"
#include "braid/tools/sweep/launch.h"
#include "braid/tools/sweep/run_folders.h"
#include "commands/sweep_output.h"
#include "config_arguments.h"
#include "machine_flags.h"

namespace braid::app {
namespace {

using sweep::Grid;
using sweep::SweepRun;
using sweep::Where;

po::options_description sweep_options() {
  po::options_description options(
      "Runs a grid of configs, and writes DIR/results.csv and DIR/report.html. Run again, it skips "
      "what has finished, and resumes the rest.\nA key's flag replaces its values in the file");
  auto add = options.add_options();
  add("dir", text(), "The sweep's folder. By default runs/NAME, for NAME.ini.");
  add("ranks", text(), "Replaces the file's, such as 1,2,4.");
  add("slurm", "Submit a job for each run, and a last one that writes the results.");
  add("mpirun", text(),
      "The launcher and its options, with spaces between. By default, mpirun --bind-to none "
      "--oversubscribe.");
  add("jobs", number(0),
      "How many runs go at a time. 0 is as many as the CPUs or GPUs take; but one with "
      "--mpirun, or if the runs differ in ranks or threads.");
  add("dry-run",
      "Print each run's memory and time, and start nothing. The next flags are for this.");
  add_machine_options(options);
  return options;
}

sweep::Command launcher(const po::variables_map& values) {
  sweep::Command words = split_text(text_of(values, "mpirun"), ' ');
  if (!words.empty()) return words;
  words = {"mpirun", "--bind-to", "none", "--oversubscribe"};
  if (::geteuid() == 0) words.emplace_back("--allow-run-as-root");
  return words;
}

/// A run that has diverged counts as a result.
bool has_come_to_nothing(const SweepRun& run) {
  if (!run.runs()) return true;
  const run::Status status = run::read_status(run.config.run.dir);
  return status.state == run::RunState::Failed && !status.has_diverged;
}

void warn_about(const Grid& grid, Where where) {
  int64_t most_threads = 0;
  std::set<std::string> said;
  for (const SweepRun& run : grid.runs) {
    for (const std::string& warning : run.warnings) {
      if (said.insert(warning).second)
        log_warning(fmt::format("{}: {}", grid.name_of(run), warning));
    }
    const std::string trained_on =
        run.runs() ? run::read_status(run.config.run.dir).data_fingerprint : "";
    if (!trained_on.empty() && trained_on != fmt::format("{:016x}", run.fingerprint)) {
      log_warning(
          fmt::format("{} was trained while data.train had other tokens; delete {} to repeat it",
                      grid.name_of(run), run.config.run.dir.string()));
    }
    if (!run.row.error.empty())
      log_warning(fmt::format("{} is impossible: {}", grid.name_of(run), run.row.error));
    most_threads = std::max(most_threads, run.row.ranks * run.config.train.threads);
  }
  if (const int cpus = cluster::threads_when_shared(1);
      where == Where::Here && most_threads > cpus) {
    log_warning(
        fmt::format("a run has {} threads and this machine {}, so its speed will say little",
                    most_threads, counted(cpus, "CPU")));
  }
}

/// Writes all that the runs and the report will need. The folder must be locked.
void prepare_folder(const Grid& grid, const std::string& command) {
  const std::optional<run::Manifest> earlier = run::find_manifest(grid.dir);
  run::Manifest manifest = with_earlier_rows(grid, earlier.value_or(run::Manifest{}));
  manifest.command = command;
  manifest.shared_threads = grid.shared_threads;
  if (const int64_t kept = std::ssize(manifest.rows) - std::ssize(grid.runs); kept > 0)
    log_info(fmt::format("the results keep {} of earlier sweeps", counted(kept, "row")));
  report::keep_user_file(grid.dir / run::Manifest::kFile,
                         [&](std::string_view) { return earlier.has_value(); });
  create_run_folders(grid);
  write_manifest(grid.dir, manifest);
  grid.digests.save_cache();
}

}  // namespace

int sweep_command(Arguments arguments) {
  std::string command = "braid sweep";
  for (const std::string& word : arguments) command += " " + shell_word(word);
  const auto values = take_options(
      arguments, "sweep SWEEP.ini --dir DIR [OPTIONS] [--section.key=values ...]", sweep_options());
  if (!values) return 0;
  ConfigArguments given = parse_config_arguments(arguments, "sweep");
  if (values->count("ranks") > 0)
    given.flags.push_back({"ranks", text_of(*values, "ranks"), "command line"});
  const bool is_dry = values->count("dry-run") > 0;
  if (values->count("json") > 0 && !is_dry) throw InputError("--json is only for --dry-run");
  const Where where = values->count("slurm") > 0 ? Where::Slurm : Where::Here;
  const auto jobs = static_cast<int>(within(*values, "jobs", 0, 4096));
  if (jobs > 0 && where == Where::Slurm)
    throw InputError("--jobs is not for --slurm, which decides by itself");
  const bool is_local = values->count("mpirun") == 0 && where == Where::Here;
  std::filesystem::path dir = text_of(*values, "dir");
  if (dir.empty()) dir = "runs" / given.file.stem();
  if (values->count("json") > 0) log_to_stderr();
  Grid grid =
      make_grid(sweep::parse_sweep(config::read_config_text(given.file), given.file, given.flags),
                dir, where, is_dry,
                jobs > 0   ? jobs
                : is_local ? INT32_MAX
                           : 1);
  const sweep::Room room(grid, jobs, is_local);
  if (is_dry) print_grid(grid, room, machine_facts(*values, 0), values->count("json") > 0);
  if (std::none_of(grid.runs.begin(), grid.runs.end(), std::mem_fn(&SweepRun::runs)))
    throw InputError("no run of the sweep is possible; of the first, {}", grid.runs[0].row.error);
  if (is_dry) return 0;

  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (error) throw InputError("--dir: cannot create {}: {}", dir.string(), error.message());
  run::RunLock lock(dir, "--dir");
  warn_about(grid, where);
  if (jobs > 1 && !is_local &&
      std::ranges::any_of(grid.runs, [](const SweepRun& run) { return run.config.uses_gpus(); }))
    log_warning("with --mpirun, the launcher must give each of the --jobs its own GPUs");
  prepare_folder(grid, command);
  if (where == Where::Slurm) {
    submit_to_slurm(grid);
    return 0;
  }
  const bool is_done = run_here(grid, launcher(*values), room, lock);
  for (const std::string& input : grid.digests.changed()) {
    log_warning(fmt::format(
        "{} has changed while the sweep ran, so its runs may not compare; run it again", input));
  }
  log_info(fmt::format("{}{}", report::write_results(dir), is_done ? "" : "; to go on, run again"));
  log_info(fmt::format("wrote {} and {}", (dir / "results.csv").string(),
                       (dir / "report.html").string()));
  if (std::all_of(grid.runs.begin(), grid.runs.end(), has_come_to_nothing))
    throw Error("no run could be carried out; each train.log in {} says why",
                (dir / "runs").string());
  return 0;
}

}  // namespace braid::app
