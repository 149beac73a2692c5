#include "braid/train/run_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/kernels/threads.h"

namespace braid::train {

using Json = nlohmann::ordered_json;

void write_status(const std::filesystem::path& dir, const Status& status, int rank) {
  Json json{{"state", status.state},
            {"step", status.step},
            {"peak_bytes", status.peak_bytes},
            {"parameters", status.parameters},
            {"version", BRAID_VERSION},
            {"processor", status.processor},
            {"simd", kernels::simd_target()},
            {"layout",
             {{"ranks", status.ranks},
              {"data", status.ranks / status.layout.model_ranks()},
              {"pipeline", status.layout.pipeline},
              {"context", status.layout.context},
              {"tensor", status.layout.tensor},
              {"zero", status.layout.zero},
              {"replicate", status.layout.replicate},
              {"threads", status.threads}}},
            {"data_fingerprint", fmt::format("{:016x}", status.data_fingerprint)}};
  if (!status.error.empty()) json["error"] = status.error;
  // An error may quote a path that is not UTF-8.
  const std::filesystem::path own =
      dir / (rank == 0 ? "status.json" : fmt::format("status-{}.json", rank));
  const std::string text = json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  try {
    replace_file(own, text);
    if (rank != 0) std::filesystem::rename(own, dir / "status.json");
  } catch (const Error&) {
    if (status.error.empty()) throw;
    // A full disk still has the block that the old status lies in.
    const File old(dir / "status.json", O_WRONLY);
    old.write(text);
    old.resize(std::ssize(text));
    std::filesystem::remove(temporary_name(own));
  }
}

std::optional<std::filesystem::path> set_aside_earlier_run(const std::filesystem::path& dir) {
  std::optional<std::filesystem::path> aside;
  for (const char* name : {"config.ini", "metrics.jsonl", "status.json", "trace.json"}) {
    if (!std::filesystem::exists(dir / name)) continue;
    for (int number = 1; !aside; ++number) {
      const std::filesystem::path folder = dir / fmt::format("earlier-{}", number);
      if (std::filesystem::create_directory(folder)) aside = folder;
    }
    std::filesystem::rename(dir / name, *aside / name);
  }
  return aside;
}

MetricsLog::MetricsLog(const std::filesystem::path& dir, int64_t step)
    : path_(dir / "metrics.jsonl"), file_(path_, O_WRONLY | O_CREAT | O_APPEND) {
  std::ifstream lines(path_);
  int64_t kept_bytes = 0;
  // A crash can leave the last line without its end.
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    const Json metrics = Json::parse(line, nullptr, false);
    if (!metrics.is_object()) continue;
    const int64_t logged = metrics.value("step", int64_t{0});
    if (logged > step) break;
    kept_bytes = lines.tellg();
    unvalidated_step_ = metrics.contains("valid_loss") || !line.ends_with('}') ? 0 : logged;
  }
  file_.resize(kept_bytes);
}

// One write over the line's end, so that a crash leaves the line whole either way.
void MetricsLog::add_validation(double loss) const {
  const File file(path_, O_WRONLY);
  if (::lseek(file.descriptor(), -2, SEEK_END) < 0) file.fail("seek in");
  file.write(fmt::format(",\"valid_loss\":{}}}\n", Json(loss).dump()));
}

void MetricsLog::append(const Metrics& metrics) const {
  Json json{{"step", metrics.step},
            {"loss", metrics.result.loss},
            {"grad_norm", metrics.result.grad_norm},
            {"lr", metrics.result.learning_rate},
            {"step_seconds", metrics.step_seconds},
            {"comm_wait_seconds", metrics.result.comm_wait_seconds},
            {"tokens_per_s", metrics.tokens_per_s},
            {"tokens", metrics.tokens},
            {"flops", metrics.flops},
            {"sent_bytes", metrics.sent_bytes},
            {"failovers", metrics.traffic.failovers},
            {"primary_bytes", metrics.traffic.primary_bytes},
            {"backup_bytes", metrics.traffic.backup_bytes}};
  if (metrics.valid_loss) json["valid_loss"] = *metrics.valid_loss;
  file_.write(json.dump() + "\n");
}

}  // namespace braid::train
