#include <cmath>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/inference/evaluate.h"
#include "config_arguments.h"
#include "flags.h"

namespace braid::app {

namespace {

nlohmann::ordered_json json_of(const inference::Score& score) {
  nlohmann::ordered_json json{
      {"tokens", score.tokens}, {"loss", score.loss}, {"perplexity", std::exp(score.loss)}};
  if (score.bits_per_byte) json["bits_per_byte"] = *score.bits_per_byte;
  return json;
}

void print_evaluation(const inference::Evaluation& evaluation, std::optional<int64_t> step,
                      const char* parts) {
  nlohmann::ordered_json json{{"step", step ? nlohmann::ordered_json(*step) : nullptr}};
  json.update(json_of(evaluation.total));
  for (const inference::Score& part : evaluation.parts) {
    json[parts].push_back({{"name", part.name}});
    json[parts].back().update(json_of(part));
  }
  fmt::print("{}\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::string line_of(const inference::Score& score) {
  return fmt::format("loss {:.6f}  perplexity {:.4f}  on {} tokens", score.loss,
                     std::exp(score.loss), score.tokens);
}

std::string bits_of(const inference::Score& score, const char* before) {
  if (!score.bits_per_byte) return "";
  return fmt::format("{}{:.4f} bits per byte", before, *score.bits_per_byte);
}

}  // namespace

int eval_command(Arguments arguments) {
  po::options_description options(
      "Gives the loss of a checkpoint, a run's newest or a Hugging Face folder, on the files, or "
      "else on the run's validation data.\nUseful keys are data.seq_len, data.document_mask, "
      "data.format, data.tokenizer, train.eval_tokens, train.device and train.threads");
  const auto values =
      take_options(arguments, "eval MODEL [FILE ...] [--section.key=value ...]", options);
  if (!values) return 0;
  log_to_stderr();
  ConfigArguments given = parse_config_arguments(arguments, "checkpoint", MoreFiles::Yes);
  if (!given.more_files.empty()) {
    given.flags.push_back({"data.valid", config::join_list(given.more_files), "command line",
                           std::filesystem::current_path()});
  }
  const bool has_files = std::ranges::any_of(given.flags, [](const Setting& flag) {
    return flag.key == "data.valid" && !flag.value.empty();
  });
  // The files replace all the run's data, a blend too.
  if (has_files) {
    given.flags.insert(given.flags.begin(), {{"data.train", "synthetic"},
                                             {"data.valid_fraction", "0"},
                                             Setting{"train.eval_tokens", "0"}});
  }

  constexpr int64_t kLongestByDefault = 2048;
  inference::SavedModel saved(given.file, given.flags, kLongestByDefault);
  // Any bytes can be read as text, so the run's data.format = text does not carry over to other
  // files.
  data::Format& format = saved.config.data.format;
  if (has_files && !has_key(given.flags, "data.format") && format == data::Format::Text)
    format = data::Format::Auto;
  const inference::Evaluation evaluation =
      has_files ? evaluate_files(saved, given.flags) : evaluate_run(saved);
  if (const double loss = evaluation.total.loss; !std::isfinite(std::exp(loss)))
    throw Error("the loss is {}", loss);
  std::optional<int64_t> step;
  if (saved.checkpoint) step = saved.checkpoint->header().step;
  if (values->count("json") > 0) {
    print_evaluation(evaluation, step, has_files ? "files" : "sources");
    return 0;
  }
  fmt::print("{}{}{}\n", line_of(evaluation.total),
             step ? fmt::format(", after step {}", *step) : "", bits_of(evaluation.total, "\n"));
  if (evaluation.parts.size() == 1) return 0;
  for (const inference::Score& part : evaluation.parts)
    fmt::print("{}: {}{}\n", part.name, line_of(part), bits_of(part, ", "));
  return 0;
}

}  // namespace braid::app
