#include "braid/tools/status/last_steps.h"

#include <fcntl.h>

#include <functional>
#include <nlohmann/json.hpp>

#include "braid/base/file.h"
#include "braid/base/median.h"

namespace braid::status {
namespace {

constexpr int64_t kStepsForSpeed = 50;

/// Visits the lines from the last to the first, for as long as `visit` returns true.
void for_lines_backwards(const File& file, const std::function<bool(std::string_view)>& visit) {
  constexpr int64_t kBlockBytes = 1 << 16, kMostLineBytes = 1 << 20;
  std::string text;
  for (int64_t end = file.size(); end > 0;) {
    const int64_t count = std::min(end, kBlockBytes);
    end -= count;
    if (std::ssize(text) > kMostLineBytes) text = "?";  // What is left of it is no JSON.
    text.insert(0, file.read_at(end, count));
    for (size_t at = 0; (at = text.rfind('\n')) != std::string::npos; text.resize(at)) {
      if (!visit(std::string_view(text).substr(at + 1))) return;
    }
  }
  visit(text);
}

}  // namespace

LastSteps read_last_steps(const std::filesystem::path& file, int64_t validation_period) {
  LastSteps last;
  if (!std::filesystem::is_regular_file(file)) return last;
  std::vector<double> seconds, speeds;
  int64_t steps = 0;
  for_lines_backwards(File(file, O_RDONLY), [&](std::string_view text) {
    if (steps >= kStepsForSpeed) {
      if (last.valid_loss || steps > validation_period) return false;
      if (text.find("\"valid_loss\"") == std::string_view::npos) return ++steps, true;
    }
    nlohmann::json line = nlohmann::json::parse(text, nullptr, false);
    if (!line.contains("loss") || !line["step"].is_number_unsigned()) return true;
    if (last.skipped == steps && line["skipped"] == true) ++last.skipped;
    if (steps++ == 0) last.step = line["step"].get<int64_t>();
    if (!last.loss && line["loss"].is_number()) last.loss = line["loss"].get<double>();
    if (!last.valid_loss && line["valid_loss"].is_number()) {
      last.valid_loss = line["valid_loss"].get<double>();
      last.valid_step = line["step"].get<int64_t>();
    }
    if (line["step_seconds"].is_number() && line["tokens_per_s"].is_number()) {
      seconds.push_back(line["step_seconds"].get<double>());
      speeds.push_back(line["tokens_per_s"].get<double>());
    }
    return true;
  });
  if (!seconds.empty()) {
    last.step_seconds = median(seconds);
    last.tokens_per_s = median(speeds);
  }
  return last;
}

}  // namespace braid::status
