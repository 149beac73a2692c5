#include "braid/telemetry/spike_log.h"

#include <fmt/ranges.h>

#include "braid/base/csv.h"
#include "braid/base/text.h"
#include "braid/checkpoint/folder.h"
#include "braid/data/skipped_batches.h"

namespace braid::telemetry {
namespace {

std::filesystem::path list_of_step(int64_t step) {
  return fmt::format("spikes/step-{:08}.csv", step);
}

std::string spelt(Range range) {
  return range.size() == 1 ? std::to_string(range.begin)
                           : fmt::format("{}-{}", range.begin, range.end - 1);
}

/// The first few parts of the files that have the most.
std::string describe_reads(const std::vector<data::FilePart>& parts) {
  constexpr int64_t kMostFiles = 3;
  constexpr int64_t kMostParts = 4;
  std::vector<std::pair<std::string, std::vector<std::string>>> files;
  for (const data::FilePart& part : parts) {
    if (files.empty() || files.back().first != part.path) files.push_back({part.path, {}});
    files.back().second.push_back(spelt(part.tokens));
  }
  std::ranges::stable_sort(files, {}, [](const auto& file) { return -std::ssize(file.second); });
  std::vector<std::string> texts;
  for (auto& [path, ranges] : files) {
    if (std::ssize(texts) == kMostFiles) {
      texts.push_back("and " + counted(std::ssize(files) - kMostFiles, "other file"));
      break;
    }
    const int64_t more = std::ssize(ranges) - kMostParts;
    if (more > 0) ranges.resize(kMostParts);
    texts.push_back(fmt::format("{} at tokens {}{}", path, fmt::join(ranges, ", "),
                                more > 0 ? " and " + counted(more, "other place") : ""));
  }
  return fmt::format("{}", fmt::join(texts, "; "));
}

std::string describe_values(const StepResult& result, const SpikingStep& spiking) {
  if (!std::isfinite(result.loss + result.grad_norm)) return "its loss or gradient is not finite";
  if (spiking.usual_norm == 0)
    return fmt::format("loss {:.4f}, gradient norm {:.3g}", result.loss, result.grad_norm);
  return fmt::format("loss {:.4f} (median {:.4f}), gradient norm {:.3g} ({:.1f} times its median)",
                     result.loss, spiking.usual_loss, result.grad_norm,
                     result.grad_norm / spiking.usual_norm);
}

}  // namespace

SpikeLog::SpikeLog(const Config& config, const data::Blend& blend, const SpikeDetector& detector,
                   Progress& progress, MetricsFile::FindDir dir, int64_t resumed_step)
    : config_(config),
      blend_(blend),
      detector_(detector),
      progress_(progress),
      dir_(std::move(dir)) {
  std::error_code ignored;
  const std::filesystem::path run = dir_();
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(run / "spikes", ignored)) {
    const std::string name = file.stem();
    const int64_t step = parse_integer(name.substr(name.find('-') + 1)).value_or(0);
    if (step > resumed_step && file == run / list_of_step(step))
      std::filesystem::remove(file, ignored);
  }
}

void SpikeLog::add(const Metrics& metrics, const SpikingStep& spiking, Range sequences) {
  progress_.warn(fmt::format("spike at step {}: {}{}. {}", metrics.step,
                             describe_values(metrics.result, spiking),
                             metrics.result.is_skipped ? ", so its update is skipped" : "",
                             list_reads(metrics.step, sequences)));
  if (spiking.is_first_update) progress_.warn(advice());
}

void SpikeLog::sum_up(int64_t step, bool is_last_step) {
  const checkpoint::SpikeHistory::Spike& spike = detector_.history().latest;
  const int64_t ends_at = spike.steps.end - 1 + SpikeDetector::kCalmSteps;
  if (!spike.has_updated || spike.steps.size() < 2) return;
  if (step == ends_at || (is_last_step && step < ends_at))
    progress_.warn(fmt::format("the spike took steps {}; {}", spelt(spike.steps), advice()));
}

// Training goes on without the list.
std::string SpikeLog::list_reads(int64_t step, Range sequences) const {
  std::string text;
  try {
    const std::vector<data::FilePart> parts = blend_.locate(sequences);
    text = fmt::format("It read {}. ", describe_reads(parts));
    std::string table = "file,first_token,last_token\n";
    for (const auto& [path, tokens] : parts)
      table += fmt::format("{},{},{}\n", csv_cell(path), tokens.begin, tokens.end - 1);
    const std::filesystem::path file = dir_() / list_of_step(step);
    std::filesystem::create_directory(file.parent_path());
    replace_file(file, table);
    return text + "The list is in " + list_of_step(step).string();
  } catch (const std::runtime_error& error) {
    return text + "The list of its data was not written: " + error.what();
  }
}

std::string SpikeLog::advice() const {
  const checkpoint::SpikeHistory::Spike& spike = detector_.history().latest;
  std::vector<std::string> skips;
  skips.reserve(config_.data.skip_steps.size());
  for (const Range steps : config_.data.skip_steps) skips.push_back(spelt(steps));
  const data::SkippedBatches skipped(config_.data.skip_steps);
  skips.push_back(
      spelt({skipped.batch_of(spike.steps.begin), skipped.batch_of(spike.steps.end - 1) + 1}));
  const std::string ways =
      fmt::format("with --data.skip_steps={}, or with optim.skip_above, or a lower optim.lr",
                  fmt::join(skips, ","));
  if (spike.checkpoint == 0) return "to get past it, start again in a new run.dir, " + ways;
  const checkpoint::Folder folder = checkpoint::Folder::of_run(dir_());
  const bool is_kept = std::ranges::count(detector_.kept_steps(), spike.checkpoint) > 0;
  std::string text =
      fmt::format("to get past it, go on in a new run.dir from --train.branch={}{}{}, {}",
                  folder.file(spike.checkpoint).string(), is_kept ? " (which is kept)" : "",
                  config_.schedule.restarts ? " with --optim.restart=false" : "", ways);
  if (spike.earlier > 0 && std::filesystem::exists(folder.file(spike.earlier))) {
    text += fmt::format(". If the update of step {} did the harm, take {} instead",
                        spike.checkpoint, folder.file(spike.earlier).filename().string());
  }
  return text;
}

}  // namespace braid::telemetry
