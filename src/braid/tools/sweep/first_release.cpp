#include "braid/tools/sweep/first_release.h"

#include <fcntl.h>

#include <numeric>

#include "braid/base/file.h"
#include "braid/base/random.h"
#include "braid/checkpoint/folder.h"
#include "braid/hf/config_json.h"
#include "braid/run/status.h"
#include "braid/train/datasets.h"

namespace braid::sweep {
namespace {

namespace fs = std::filesystem;

/// Adds the file's size, and some bytes at each eighth of it, to `sum`.
uint64_t sample(uint64_t sum, const fs::path& path) {
  const File file(path, O_RDONLY);
  const auto size = static_cast<int64_t>(fs::file_size(path));
  for (int64_t eighth = 0; eighth < 8; ++eighth)
    sum = hash(sum, file.read_at(size / 8 * eighth, 4096));
  return hash(sum, size);
}

uint64_t sample_inputs(const Config& config) {
  const train::Datasets data = train::open_datasets(config, data::Take::All);
  uint64_t sum = data.fingerprint;
  for (const train::ValidationSet& valid : data.valid) {
    const int64_t count = valid.dataset.count();
    data::Batch batch;
    for (const int64_t at : {int64_t{0}, count / 2, count - 1})
      valid.dataset.read({at, at + 1}, batch);
    sum = std::accumulate(batch.tokens.begin(), batch.tokens.end(), hash(sum, count),
                          [](uint64_t before, int32_t token) { return hash(before, token); });
  }
  const fs::path& start = config.train.branch.empty() ? config.train.init : config.train.branch;
  if (start.empty()) return sum;
  if (!hf::is_pretrained(start)) return sample(sum, checkpoint::find_checkpoint(start));
  for (const fs::path& file : std::set<fs::path>{fs::directory_iterator(start), {}}) {
    if (file.extension() == ".safetensors") sum = sample(sum, file);
  }
  return sum;
}

/// Whether all the files of an input are there, and none has been written since `time`.
bool is_untouched(const Setting& input, fs::file_time_type time) try {
  const std::vector<fs::path> files = run::input_files(input.key, input.value);
  return std::all_of(files.begin(), files.end(),
                     [&](const fs::path& file) { return fs::last_write_time(file) <= time; });
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

std::string SampledTags::tag(const SweepRun& run, const Traits& traits,
                             const run::Values& variant) {
  std::string settings;
  for (const auto& [key, value] : run.config.spellings) {
    if (key.starts_with("data.") || run::is_input(key) || key == "model.vocab")
      settings.append(value).append("\n");
  }
  if (!samples_.contains(settings)) samples_.emplace(settings, sample_inputs(run.config));
  run::Values essence = traits.given;
  essence.erase(run.config.train.tokens > 0 ? "train.steps" : "train.tokens");
  essence["ranks"] = std::to_string(run.row.ranks);
  for (auto& [key, value] : essence) {
    if (run::is_input(key)) value = std::to_string(samples_.at(settings));
  }
  return tag_of(essence, variant, kSampledTagDigits);
}

Kinship compare_with_started(const SweepRun& run, const fs::path& run_dir,
                             run::InputDigests& digests) {
  const fs::path file = run_dir / run::Manifest::kLaunched;
  const std::vector<Setting> started = config::read_settings(file);
  Kinship kinship;
  for (const Setting& was : started) {
    if (!run.identity.inputs.contains(was.key)) continue;
    const std::string& now = run.config.spellings.at(was.key);
    if (is_untouched(was, fs::last_write_time(file))) {
      if (digests.of(was.key, was.value) == run.identity.inputs.at(was.key)) continue;
      return {Kinship::kOtherFiles};
    }
    // As on resuming, weights may move but not be renamed.
    if (!was.key.starts_with("data.") && fs::path(config::unquote(was.value)).filename() !=
                                             fs::path(config::unquote(now)).filename())
      return {Kinship::kOtherFiles};
    kinship.warning = fmt::format(
        "{} has been moved or written since an earlier Braid trained from it, which recorded only "
        "samples. Those still match, so its runs are kept; if it has changed, delete their folders",
        was.value);
  }
  const run::Status status = run::read_status(run_dir);
  if (!status.data_fingerprint.empty() &&
      status.data_fingerprint != fmt::format("{:016x}", run.fingerprint)) {
    return {Kinship::kOtherSettings,
            "data.train now gives other tokens, so this is a new run, beside the earlier one"};
  }
  const bool is_done_initialising = !run.config.train.init.empty() &&
                                    !run.config.model.is_widened &&
                                    status.state == run::RunState::Finished;
  for (const Setting& was : started) {
    const auto now = run.config.spellings.find(was.key);
    if (now == run.config.spellings.end() || now->second == was.value || is_circumstance(was.key) ||
        follows_machine(was.key) || run::is_input(was.key) || ignores(run.config, was.key) ||
        (is_done_initialising && was.key.starts_with("mhc.init_")))
      continue;
    return {Kinship::kOtherSettings,
            fmt::format("{} was {} and is now {}, so this is a new run, beside the earlier one",
                        was.key, was.value, now->second)};
  }
  return kinship;
}

}  // namespace braid::sweep
