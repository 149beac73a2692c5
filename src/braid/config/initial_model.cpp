#include "braid/config/initial_model.h"

#include "braid/base/error.h"
#include "braid/checkpoint/folder.h"
#include "braid/config/saved_config.h"
#include "braid/hf/config_json.h"

namespace braid::config {
namespace {

namespace fs = std::filesystem;

bool is_about_mixing(const std::string& key) {
  return key == "model.residual" || key == "model.streams" || key.starts_with("mhc.");
}

bool is_constant(const std::string& key) {
  return key.starts_with("model.rope_") || key.starts_with("mhc.") || key == "model.norm_eps" ||
         key == "model.sliding_window" || key == "model.full_layers" ||
         key == "mla.mscale_all_dim" || key == "moe.top_k" || key == "moe.groups" ||
         key == "moe.top_groups" || key == "moe.normalize" || key == "moe.scale";
}

bool is_size(const std::string& key) {
  return !is_constant(key) && key != "model.activation" && key != "model.residual" &&
         key != "moe.scoring" && key != "mla.rope_interleave";
}

/// Whether the setting says what the model has. Two keys have a value that stands for another.
bool agrees(const Setting& ours, const Settings& model) {
  const auto of_model = [&](const std::string& key) { return spelling_of(model.at(key)); };
  const std::string value = spelling_of(ours);
  if (value == of_model(ours.key)) return true;
  if (ours.key == "model.rope_type" && of_model(ours.key) == "auto")
    return value == (of_model("model.rope_factor") == "1" ? "default" : "llama3");
  return ours.key == "model.head_dim" && of_model(ours.key) == "0" &&
         std::stoll(value) * std::stoll(of_model("model.heads")) ==
             std::stoll(of_model("model.hidden"));
}

/// The keys that define a saved config's model, also those that are newer than the config.
Settings model_in(Settings saved, const std::string& origin, bool with_ignored) {
  std::erase_if(saved, [](const auto& entry) { return !defines_model(entry.first); });
  for (const auto& [key, setting] : saved) check_known(setting);
  const Config config = read_options(saved, {});
  Settings model;
  for (const auto& [key, value] : config.spellings) {
    if (defines_model(key) && (with_ignored || !ignores(config, key)))
      model[key] = {key, value, origin};
  }
  return model;
}

/// The result has a model.residual only if the model has mixing weights. It is empty for an HDF5
/// file without a config.
Settings read_model(const fs::path& init, std::vector<std::string>& warnings) {
  Settings model;
  if (hf::is_pretrained(init)) {
    for (const auto& [key, value] : hf::read_pretrained_model(init, warnings))
      model[key] = {key, value, (init / "config.json").string()};
    return model;
  }
  if (!fs::exists(init) || init.extension() == ".safetensors" || fs::exists(init / "snapshots")) {
    throw InputError(
        "{} is not a file of HDF5, a run, or a folder with a config.json; for a model of Hugging "
        "Face's, give the folder that 'hf download NAME --local-dir FOLDER' makes",
        init.string());
  }
  const fs::path file = checkpoint::find_checkpoint(init);
  const Settings saved = settings_saved_in(file);
  if (saved.empty()) return model;
  model = model_in(saved, file.string(), /*with_ignored=*/false);
  if (model["model.residual"].value == "plain") model.erase("model.residual");
  return model;
}

/// The model of the checkpoint that the run continues, as far as train.init once gave it.
Settings continued_model(const Settings& saved, const fs::path& init) {
  Settings model = model_in(saved, "the checkpoint's config", /*with_ignored=*/true);
  try {
    std::vector<std::string> ignored;
    const Settings initial = read_model(init, ignored);
    if (initial.empty()) return {};
    if (!initial.contains("model.residual"))
      std::erase_if(model, [](const auto& entry) { return is_about_mixing(entry.first); });
    return model;
  } catch (const std::runtime_error&) {
    return model;
  }
}

}  // namespace

bool defines_model(const std::string& key) {
  const bool is_about_training = key == "model.dtype" || key.find(".init_") != std::string::npos ||
                                 key == "moe.balance_loss" || key == "moe.bias_rate" ||
                                 key == "moe.capacity";
  return !is_about_training && (key.starts_with("model.") || key.starts_with("mla.") ||
                                key.starts_with("moe.") || key.starts_with("mhc."));
}

Adoption adopt_initial_model(Settings& given, const std::vector<Setting>& flags,
                             const std::optional<Settings>& resumed, bool trains) {
  Adoption adoption;
  const fs::path init = path_in(given, "train.init");
  if (init.empty()) return adoption;
  const bool continues = resumed || !path_in(given, "train.branch").empty();
  const Settings saved = resumed ? *resumed : settings_of_branch(given);
  Settings model;
  if (!saved.empty()) {
    // Another train.init is for check_resumable to refuse.
    if (resumed && path_in(saved, "train.init").filename() != init.filename()) return adoption;
    model = continued_model(saved, init);
  } else {
    try {
      model = blaming("train.init", [&] { return read_model(init, adoption.warnings); });
    } catch (const InputError& error) {
      if (continues) return adoption;  // The fault of the checkpoint is the one to report.
      if (trains || hf::is_pretrained(init)) throw;
      adoption.warnings.emplace_back(error.what());
    }
  }
  adoption.is_plain = !model.empty() && !model.contains("model.residual");

  for (const auto& [key, theirs] : model) {
    const auto [found, is_new] = given.emplace(key, theirs);
    Setting& ours = found->second;
    if (is_new) continue;
    if (has_key(flags, "train.init") && !has_key(flags, key)) {
      if ((!is_size(key) || key == "moe.experts" || key == "model.attention") &&
          !agrees(ours, model)) {
        adoption.warnings.push_back(
            fmt::format("{} gives way to {} from {}; a flag would change it", ours.quoted(),
                        theirs.value, theirs.origin));
      }
      ours = theirs;
    } else if (!continues && !agrees(ours, model)) {
      const std::string clash =
          fmt::format("{}, but the model of train.init has {}", ours.quoted(), theirs.value);
      // A checkpoint's tensors may have been edited, so only their shapes can refuse a size.
      if (hf::is_pretrained(init) && !is_constant(key))
        throw InputError("{}; leave the key out", clash);
      adoption.warnings.push_back(clash + ", so its weights compute something else");
    }
  }
  // YaRN extends the context that the model had.
  if (!continues && hf::is_pretrained(init) && given.contains("model.rope_type") &&
      spelling_of(given.at("model.rope_type")) == "yarn") {
    given.emplace("model.rope_length",
                  Setting{"model.rope_length", std::to_string(hf::context_length(init)),
                          (init / "config.json").string()});
  }
  return adoption;
}

}  // namespace braid::config
