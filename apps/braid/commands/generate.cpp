#include "braid/inference/generate.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/train/data_changes.h"
#include "config_arguments.h"
#include "flags.h"

namespace braid::app {
namespace {

constexpr int64_t kBytes = 256;

po::options_description generate_options() {
  po::options_description options(
      "Has a checkpoint, or a run's newest, continue a prompt. It takes --train.device=cuda too");
  auto add = options.add_options();
  add("prompt", text(), "Text, for a model of bytes. Without any prompt, a line break.");
  add("prompt-ids", text(),
      "Token ids, with commas or spaces between. The sample is then ids too.");
  add("tokens", number(200), "How many to add.");
  add("temperature", po::value<double>()->default_value(0.8, "0.8"),
      "0 always takes the likeliest token.");
  add("top-k", number(40), "Draws among so many of the likeliest. 0 for all.");
  add("seed", number(1), "The same seed gives the same sample.");
  return options;
}

std::vector<int64_t> ids_in(std::string list) {
  std::replace_if(
      list.begin(), list.end(), [](char c) { return std::strchr(",[]\t\n", c); }, ' ');
  std::vector<int64_t> ids;
  for (const std::string& item : split_text(list, ' ')) {
    const std::optional<int64_t> id = parse_integer(item);
    if (!id) throw InputError("--prompt-ids: {} is no whole number", item);
    ids.push_back(*id);
  }
  if (ids.empty()) throw InputError("--prompt-ids: give at least one");
  return ids;
}

std::vector<int64_t> bytes_in(const std::string& prompt, const inference::SavedModel& saved) {
  const Config& config = saved.config;
  if (config.model.vocab > kBytes && config.data.format != data::Format::Text) {
    throw InputError(
        "this model has {} tokens, and Braid has no tokenizer; give --prompt-ids, or use 'braid "
        "export'. If it learnt bytes of text, add --data.format=text",
        config.model.vocab);
  }
  if (fit_of(data::Content::Text, train::content_learnt(saved.weights)) != data::Fit::Good) {
    log_warning(
        "the prompt and the sample are taken as bytes, but the model seems to have been trained "
        "on tokens; give --prompt-ids, or use 'braid export'");
  }
  std::vector<int64_t> ids;
  for (const char c : prompt.empty() ? "\n" : prompt) ids.push_back(static_cast<uint8_t>(c));
  return ids;
}

}  // namespace

int generate_command(Arguments arguments) {
  const auto values =
      take_options(arguments, "generate CHECKPOINT [OPTIONS]", generate_options(), JsonFlag::No);
  if (!values) return 0;
  log_to_stderr();
  const bool has_ids = values->count("prompt-ids") > 0;
  if (has_ids && values->count("prompt") > 0)
    throw InputError("--prompt and --prompt-ids both give a prompt; keep one");
  const inference::Sampling sampling{(*values)["temperature"].as<double>(),
                                     within(*values, "top-k", 0, INT32_MAX),
                                     static_cast<uint64_t>(within(*values, "seed", 0, INT64_MAX))};
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0)
    throw InputError("--temperature {}: expected 0 or more", sampling.temperature);
  const int64_t count = within(*values, "tokens", 1, INT32_MAX);
  const ConfigArguments given = parse_config_arguments(arguments, "checkpoint");
  const inference::SavedModel saved(given.file, given.flags);

  std::vector<int32_t> prompt;
  for (const int64_t id : has_ids ? ids_in(text_of(*values, "prompt-ids"))
                                  : bytes_in(text_of(*values, "prompt"), saved)) {
    if (id < 0 || id >= saved.config.model.vocab) {
      throw InputError("the prompt's token {} is outside the vocabulary of {}", id,
                       saved.config.model.vocab);
    }
    prompt.push_back(static_cast<int32_t>(id));
  }
  // The prompt waits for the first new token, so that a bad checkpoint prints only its error.
  std::string pending =
      has_ids ? fmt::format("{}", fmt::join(prompt, " ")) : text_of(*values, "prompt");
  inference::generate(saved, prompt, count, sampling, [&](int32_t id) {
    // A young model's control characters would garble a terminal.
    const bool is_shown = id < kBytes && (std::iscntrl(id) == 0 || id == '\n' || id == '\t');
    pending += has_ids    ? fmt::format(" {}", id)
               : is_shown ? std::string(1, static_cast<char>(id))
                          : "\uFFFD";
    std::fputs(std::exchange(pending, "").c_str(), stdout);
    std::fflush(stdout);
    return true;
  });
  std::fputs("\n", stdout);
  return 0;
}

}  // namespace braid::app
