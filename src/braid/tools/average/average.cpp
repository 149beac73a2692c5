#include "braid/tools/average/average.h"

#include "braid/base/error.h"
#include "braid/base/text.h"
#include "braid/checkpoint/average.h"
#include "braid/checkpoint/folder.h"
#include "braid/checkpoint/weights.h"
#include "braid/config/initial_model.h"
#include "braid/config/saved_config.h"
#include "braid/config/tokenizers.h"
#include "braid/hf/vocabulary.h"
#include "braid/model/weight_list.h"

namespace braid::average {
namespace {

namespace fs = std::filesystem;

void check_output(const fs::path& output) {
  if (fs::exists(fs::symlink_status(output)))
    throw InputError("--output: {} exists already; give a new file", output.string());
  const fs::path dir = fs::absolute(output).lexically_normal().parent_path();
  if (!fs::is_directory(dir)) throw InputError("--output: {} is no folder", dir.string());
  if (dir == checkpoint::Folder::of_run(dir.parent_path()).path() &&
      output.filename().string().starts_with("step-")) {
    throw InputError("--output: the run would take {} for its own checkpoint; give another name",
                     output.string());
  }
}

void check_same_model(const Config& first, const fs::path& first_path, const Config& other,
                      const fs::path& other_path) {
  for (const config::Option& option : config::options()) {
    const std::string& key = option.key;
    if (!config::defines_model(key) || ignores(first, key) || ignores(other, key)) continue;
    const std::string ours = first.spelling(key), theirs = other.spelling(key);
    if (config::mean_the_same(first, key, ours, theirs)) continue;
    throw InputError("only one model's weights can be averaged, but {} is {} in {} and {} in {}",
                     key, ours, first_path.string(), theirs, other_path.string());
  }
}

/// That of the last input that has one. All others must have its tokens.
fs::path common_tokenizer(const std::vector<fs::path>& inputs) {
  fs::path common;
  for (const fs::path& input : inputs) {
    const fs::path own = config::tokenizer_of_model(input);
    if (own.empty() || own == common) continue;
    if (!common.empty() &&
        hf::read_vocabulary(common).by_id() != hf::read_vocabulary(own).by_id()) {
      throw InputError("the checkpoints have different tokenizers, {} and {}", common.string(),
                       own.string());
    }
    common = own;
  }
  return common;
}

/// A checkpoint finds its run's tokenizer by where it lies, but an average may lie anywhere.
std::string naming_tokenizer(const std::string& text, const fs::path& origin,
                             const fs::path& tokenizer) {
  std::string named;
  for (const config::IniSection& section : config::parse_sections(text, origin)) {
    if (!section.name.empty()) named += fmt::format("[{}]\n", section.name);
    const bool is_data = section.name == "data";
    if (is_data) named += fmt::format("tokenizer = {}\n", config::quote(tokenizer.string()));
    for (const Setting& setting : section.settings) {
      if (!is_data || setting.key != "tokenizer")
        named += fmt::format("{} = {}\n", setting.key, setting.value);
    }
  }
  return named;
}

}  // namespace

std::vector<fs::path> last_checkpoints(const fs::path& dir, int64_t count) {
  checkpoint::skip_cleanup_at_exit();  // It must precede HDF5's first call.
  if (!fs::is_directory(dir))
    throw InputError("--last takes a run's folder, and {} is no folder", dir.string());
  const checkpoint::Folder folder(checkpoint::find_checkpoint(dir).parent_path());
  std::vector<int64_t> steps = folder.steps();
  // Old checkpoints that only a spike has spared from rotation are not among the last.
  const checkpoint::Header header = checkpoint::Weights(folder.file(steps.back())).header();
  const Config::Checkpoint rules = config::resolve_saved(header.config, dir).checkpoint;
  const int64_t oldest_rotated =
      rules.keep > 0 && std::ssize(steps) > rules.keep ? steps.end()[-rules.keep] : 0;
  for (const checkpoint::SpikeHistory::Kept& kept : header.history.spikes.kept) {
    std::erase_if(steps, [&](int64_t step) {
      return (step == kept.step || step == kept.earlier) && step < oldest_rotated &&
             !config::is_multiple(step, rules.keep_every);
    });
  }
  if (std::ssize(steps) < count) {
    throw InputError("--last {}: {} has only {}; checkpoint.keep says how many a run keeps", count,
                     dir.string(), counted(std::ssize(steps), "checkpoint"));
  }
  std::vector<fs::path> files;
  for (const int64_t step : std::span(steps).last(count)) files.push_back(folder.file(step));
  return files;
}

fs::path average_checkpoints(const std::vector<fs::path>& inputs, const fs::path& output,
                             const std::function<void()>& check_stop) {
  checkpoint::skip_cleanup_at_exit();
  check_output(output);
  checkpoint::Header latest = checkpoint::Weights(inputs.at(0)).header();
  const Config first = config::resolve_saved(latest.config, inputs[0]);
  for (const fs::path& input : std::span(inputs).subspan(1)) {
    const checkpoint::Header header = checkpoint::Weights(input).header();
    check_same_model(first, inputs[0], config::resolve_saved(header.config, input), input);
    if (header.step >= latest.step) latest = header;
  }
  fs::path tokenizer = common_tokenizer(inputs);
  if (!tokenizer.empty()) latest.config = naming_tokenizer(latest.config, output, tokenizer);
  std::vector<checkpoint::Shard> weights;
  for (const model::WeightInfo& weight : model::list_weights(first.model))
    weights.push_back({"params/" + weight.name, weight.shape});
  try {
    checkpoint::write_average(inputs, weights, latest, output, check_stop);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw Error("{} was not written: {}", output.string(), error.what());
  }
  return tokenizer;
}

}  // namespace braid::average
