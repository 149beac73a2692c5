#pragma once

#include <functional>
#include <string>
#include <vector>

#include "braid/config/config.h"

namespace braid::config {

/// One key. Parsing, defaults, checks, --help, config.ini and docs/configuration.md all come from
/// the table of options.
struct Option {
  std::string key;
  std::string fallback;  ///< The default, or with `derive` a description of the default.
  OnResume on_resume;
  std::string help;
  /// Stores a setting in the config, and returns its normal spelling.
  std::function<std::string(const Setting&, Config&)> read;
  /// Computes the default. The earlier options of the table have been read.
  std::function<std::string(const Config&, const Surroundings&)> derive = nullptr;

  /// As its heading in a file, such as "model" or "source web".
  std::string section() const;
};

/// The options that every config has.
const std::vector<Option>& options();
/// The options of a [source NAME] section.
std::vector<Option> options_of_source(const std::string& name);
/// All the options of a config with these sources, in the order of its file.
std::vector<Option> options_with(const std::vector<std::string>& sources);
std::vector<Option> options_of(const Config& config);

/// The NAME of source.NAME.weight and the like; else empty.
std::string source_in(std::string_view key);

/// Whether the key is one of the ways to give the run's length.
inline bool gives_length(std::string_view key) {
  return key == "train.steps" || key == "train.tokens" || key == "train.epochs" ||
         key == "train.flops";
}

using Settings = std::map<std::string, Setting>;  ///< By key.

/// The names of the sources that the settings speak of, sorted.
std::vector<std::string> sources_in(const Settings& settings);

/// Empty if the key is not set.
std::filesystem::path path_in(const Settings& settings, const std::string& key);

/// Reads each option from `given` or its default, and checks each alone.
Config read_options(const Settings& given, const Surroundings& surroundings);

/// Throws an InputError if keys contradict one another, and says where each key was `given`.
void check_together(const Config& c, const Settings& given);

/// Reads train.device and the flag --device, in the manner of the readers of values.h.
std::string read_device(const Setting& setting, backend::DeviceKind& device);

int64_t default_micro_batch(const Config& config, int64_t ranks);

/// The fewest steps that use up `train.tokens`.
int64_t steps_for_tokens(const Config& config);

}  // namespace braid::config
