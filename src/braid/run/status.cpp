#include "braid/run/status.h"

#include <fcntl.h>
#include <fstream>
#include <nlohmann/json.hpp>

#include "braid/backend/cpu/threads.h"
#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/text.h"
#include "braid/run/job_events.h"
#include "braid/run/manifest.h"
#include "braid/run/run_lock.h"

namespace braid::run {

using Json = nlohmann::ordered_json;

namespace {

/// Sweeps of the first release have no file of events, and only their logs say why a launch failed.
std::string launch_error_in_log(const std::filesystem::path& dir) {
  constexpr std::string_view kError = "braid: ";
  std::ifstream lines(dir / Manifest::kLog);
  std::string error;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("sweep: ")) error.clear();  // A new attempt.
    if (line.starts_with(kError) && error.empty()) error = line.substr(kError.size());
  }
  return error;
}

}  // namespace

Status read_status(const std::filesystem::path& dir) {
  Status status;
  if (const std::filesystem::path file = dir / "status.json"; std::filesystem::exists(file)) {
    try {
      const Json json = Json::parse(read_file(file));
      const auto* name =
          std::find(kStateNames.begin(), kStateNames.end(), json.at("state").get<std::string>());
      if (name == kStateNames.end())
        return {RunState::Failed, file.string() + " has an unknown state"};
      status = {.state = static_cast<RunState>(name - kStateNames.begin()),
                .error = json.value("error", ""),
                .step = json.value("step", int64_t{0}),
                .peak_bytes = json.at("peak_bytes"),
                .ranks = json.at("layout").at("ranks"),
                .ranks_per_node = json.value("ranks_per_node", int64_t{0}),
                .data_fingerprint = json.at("data_fingerprint"),
                .run_dir = json.value("run_dir", ""),
                .slurm_job = json.value("slurm_job", "")};
      // The first release has no such field.
      status.has_diverged = json.value("diverged", status.error.starts_with("training diverged"));
    } catch (const Json::exception&) {
      return {RunState::Failed, file.string() + " is damaged"};
    }
  }
  if (status.state != RunState::Finished && status.state != RunState::Failed) {
    const std::filesystem::path events = dir / Manifest::kEvents;
    status.error = std::filesystem::exists(events) ? JobEvents(events).first_error()
                                                   : launch_error_in_log(dir);
    if (!status.error.empty()) status.state = RunState::Failed;
  }
  status.is_abandoned = status.state == RunState::Running && !RunLock::is_taken(dir).value_or(true);
  return status;
}

void write_status(const std::filesystem::path& dir, const Status& status, int rank) {
  Json json{{"state", name_of(status.state)},
            {"step", status.step},
            {"peak_bytes", status.peak_bytes},
            {"parameters", status.parameters},
            {"version", BRAID_VERSION},
            {"device", status.device},
            {"processor", status.processor},
            {"simd", cpu::simd_target()},
            {"layout",
             {{"ranks", status.ranks},
              {"data", status.ranks / status.layout.model_ranks()},
              {"pipeline", status.layout.pipeline},
              {"context", status.layout.context},
              {"tensor", status.layout.tensor},
              {"expert", status.layout.expert},
              {"zero", status.layout.zero},
              {"replicate", status.layout.replicate},
              {"threads", status.threads}}},
            {"data_fingerprint", status.data_fingerprint},
            {"run_dir", status.run_dir}};
  if (status.ranks_per_node > 0) json["ranks_per_node"] = status.ranks_per_node;
  if (const std::string job = environment("SLURM_JOB_ID"); !job.empty()) json["slurm_job"] = job;
  if (!status.error.empty())
    json.update({{"error", status.error}, {"diverged", status.has_diverged}});
  // An error may quote a path that is not UTF-8.
  const std::filesystem::path own =
      dir / (rank == 0 ? "status.json" : fmt::format("status-{}.json", rank));
  const std::string text = json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  try {
    if (std::filesystem::is_symlink(own)) std::filesystem::remove(own);  // It may be another run's.
    replace_file(own, text);
    if (rank != 0) std::filesystem::rename(own, dir / "status.json");
  } catch (const Error&) {
    if (status.error.empty()) throw;
    // A full disk still has the block that the old status lies in.
    const File old(dir / "status.json", O_WRONLY);
    old.write(text);
    old.resize(std::ssize(text));
  }
}

}  // namespace braid::run
