#include "braid/hf/export.h"

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/cluster/stop_requests.h"
#include "braid/config/tokenizers.h"
#include "braid/inference/saved_model.h"
#include "flags.h"

namespace braid::app {

int export_command(Arguments arguments) {
  po::options_description options(
      "Writes a checkpoint's model, or that of a run's newest, for AutoModelForCausalLM");
  auto add = options.add_options();
  add("output", text(), "The folder to make.");
  add("tokenizer", text(), "A folder whose tokenizer to include. By default, the run's own.");
  add("dtype", text()->default_value("f32"),
      "Of the weights: f32, bf16 or f16. Mixing weights and the routers' biases stay f32.");
  add("shard-size", text(), "The most bytes of weights in one file. By default, 5GB.");
  const auto values =
      take_options(arguments, "export CHECKPOINT --output FOLDER [OPTIONS]", options, JsonFlag::No);
  if (!values) return 0;
  refuse_flags(arguments);
  const std::string output = text_of(*values, "output");
  if (arguments.size() != 1 || output.empty())
    throw InputError("give one checkpoint, and --output FOLDER; see the command's --help");
  const std::map<std::string, DType> dtypes{
      {"f32", DType::F32}, {"bf16", DType::BF16}, {"f16", DType::F16}};
  const auto dtype = dtypes.find(text_of(*values, "dtype"));
  if (dtype == dtypes.end())
    throw InputError("--dtype {}: expected f32, bf16 or f16", text_of(*values, "dtype"));
  const std::optional<double> shard_size = positive(*values, "shard-size", "5GB", Unit::Bytes);

  const inference::SavedModel saved(arguments[0], {});
  if (!saved.checkpoint)
    throw InputError("{} is a Hugging Face folder already; give a run or a checkpoint",
                     arguments[0]);
  const checkpoint::Weights& weights = *saved.checkpoint;
  const bool is_own = values->count("tokenizer") == 0;
  const std::filesystem::path tokenizer =
      is_own ? saved.tokenizer : std::filesystem::path(text_of(*values, "tokenizer"));
  const std::filesystem::path ancestor = config::pretrained_ancestor(weights.path());
  cluster::listen_for_stop_requests();
  const auto check_stop = [] {
    if (const cluster::Stop reason = cluster::stop_request(0); reason != cluster::Stop::None)
      throw Error("{} stopped the export, which leaves nothing", name_of(reason));
  };
  hf::ExportOptions settings{dtype->second, tokenizer, is_own, ancestor, check_stop};
  if (shard_size) settings.shard_bytes = static_cast<int64_t>(std::min(*shard_size, 1e18));
  auto [type, has_own_code, warnings] =
      hf::export_model({saved.config.model, saved.config.data.seq_len, saved.config.spellings},
                       weights, output, settings);
  if (dtype->second == DType::BF16 && !ancestor.empty()) {
    warnings.emplace_back(
        "bf16 rounds each weight by up to 0.4%, which can undo much of a short fine-tune; "
        "--dtype f32 keeps it");
  }
  log_to_stderr();
  for (const std::string& warning : warnings) log_warning(warning);
  fmt::print(
      "wrote the model of step {} to {}, as model_type {}, {}{}\n", weights.header().step, output,
      type,
      tokenizer.empty() ? "without a tokenizer" : "with the tokenizer of " + tokenizer.string(),
      has_own_code ? "; load it with trust_remote_code=True" : "");
  return 0;
}

}  // namespace braid::app
