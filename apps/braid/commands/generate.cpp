#include "braid/inference/generate.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/hf/python_helper.h"
#include "config_arguments.h"
#include "flags.h"

namespace braid::app {
namespace {

constexpr int64_t kBytes = 256;

po::options_description generate_options() {
  po::options_description options(
      "Has a checkpoint, a run's newest or a Hugging Face folder continue a prompt. It takes "
      "--data.tokenizer and --train.device=cuda too");
  auto add = options.add_options();
  add("prompt", text(), "The text to continue. Without any prompt, a line break.");
  add("chat", "Takes the prompt as a user's turn in the chat template, and prints the answer.");
  add("system", text(), "The system's turn, for --chat.");
  add("prompt-ids", text(),
      "Token ids, with commas or spaces between. The sample is then ids too.");
  add("tokens", number(200), "The most to add. A tokenizer's end token stops the text earlier.");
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

/// A prompt, and how the tokens that follow it are shown.
struct Conversation {
  std::vector<int64_t> prompt;
  std::string echo;
  std::function<std::string(int32_t)> show;
  std::vector<int32_t> stop_tokens;
  std::function<std::string()> finish = [] { return ""; };
};

Conversation in_ids(const std::string& list) {
  const std::vector<int64_t> ids = ids_in(list);
  return {ids, fmt::format("{}", fmt::join(ids, " ")),
          [](int32_t id) { return fmt::format(" {}", id); }};
}

Conversation in_bytes(const std::string& prompt, const inference::SavedModel& saved) {
  const Config& config = saved.config;
  if (config.model.vocab > kBytes && config.data.format != data::Format::Text) {
    throw InputError(
        "this model has {} tokens, and no tokenizer; give --data.tokenizer or --prompt-ids. If it "
        "learnt bytes of text, add --data.format=text",
        config.model.vocab);
  }
  if (fit_of(data::Content::Text, saved.content_learnt()) != data::Fit::Good) {
    log_warning(
        "the prompt and the sample are taken as bytes, but the model seems to have been trained "
        "on tokens; give --data.tokenizer or --prompt-ids");
  }
  std::vector<int64_t> ids;
  for (const char c : prompt.empty() ? "\n" : prompt) ids.push_back(static_cast<uint8_t>(c));
  return {ids, prompt, [](int32_t id) {
            return id < kBytes ? std::string(1, static_cast<char>(id)) : "\uFFFD";
          }};
}

Conversation in_tokens(const po::variables_map& values, const inference::SavedModel& saved) {
  const auto codec = std::make_shared<hf::TextCodec>(saved.tokenizer);
  const std::string prompt = text_of(values, "prompt");
  const bool is_chat = values.count("chat") > 0;
  const std::vector<int32_t> ids = is_chat ? codec->encode_chat(prompt, text_of(values, "system"))
                                           : codec->encode(prompt.empty() ? "\n" : prompt);
  if (ids.empty()) throw InputError("--prompt: the tokenizer makes no token of it");
  return {{ids.begin(), ids.end()},
          is_chat ? "" : prompt,
          [codec](int32_t id) { return codec->decode_next(id); },
          codec->stop_tokens(),
          [codec] { return codec->finish(); }};
}

Conversation start_conversation(const po::variables_map& values,
                                const inference::SavedModel& saved) {
  if (values.count("prompt-ids") > 0) return in_ids(text_of(values, "prompt-ids"));
  if (saved.tokenizes_text()) return in_tokens(values, saved);
  if (values.count("chat") > 0)
    throw InputError("--chat needs a tokenizer's template, and this model has no tokenizer");
  return in_bytes(text_of(values, "prompt"), saved);
}

/// A young model's control characters would garble a terminal.
std::string without_controls(const std::string& text) {
  std::string shown;
  for (const char c : text) {
    const bool is_shown = std::iscntrl(static_cast<uint8_t>(c)) == 0 || c == '\n' || c == '\t';
    shown += is_shown ? std::string(1, c) : "\uFFFD";
  }
  return shown;
}

}  // namespace

int generate_command(Arguments arguments) {
  const auto values =
      take_options(arguments, "generate MODEL [OPTIONS]", generate_options(), JsonFlag::No);
  if (!values) return 0;
  log_to_stderr();
  if (values->count("chat") > 0 && values->count("prompt") == 0)
    throw InputError("--chat needs a --prompt");
  if (values->count("system") > values->count("chat")) throw InputError("--system needs --chat");
  if (values->count("prompt-ids") > 0 && values->count("prompt") > 0)
    throw InputError("--prompt and --prompt-ids both give a prompt; keep one");
  const inference::Sampling sampling{(*values)["temperature"].as<double>(),
                                     within(*values, "top-k", 0, INT32_MAX),
                                     static_cast<uint64_t>(within(*values, "seed", 0, INT64_MAX))};
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0)
    throw InputError("--temperature {}: expected 0 or more", sampling.temperature);
  const int64_t count = within(*values, "tokens", 1, INT32_MAX);
  const ConfigArguments given = parse_config_arguments(arguments, "checkpoint");
  const inference::SavedModel saved(given.file, given.flags);

  Conversation conversation = start_conversation(*values, saved);
  std::vector<int32_t> prompt;
  for (const int64_t id : conversation.prompt) {
    if (id < 0 || id >= saved.config.model.vocab) {
      throw InputError("the prompt's token {} is outside the vocabulary of {}", id,
                       saved.config.model.vocab);
    }
    prompt.push_back(static_cast<int32_t>(id));
  }
  // The prompt waits for the first new token, so that a bad checkpoint prints only its error.
  const auto print = [&](const std::string& text) {
    fmt::print("{}{}", std::exchange(conversation.echo, ""), without_controls(text));
    std::fflush(stdout);
  };
  inference::generate(saved, prompt, count, sampling, [&](int32_t id) {
    if (std::ranges::count(conversation.stop_tokens, id) > 0) return false;
    print(conversation.show(id));
    return true;
  });
  print(conversation.finish() + "\n");
  return 0;
}

}  // namespace braid::app
