#pragma once

#include "braid/config/options.h"

// The configs that runs have saved, in their checkpoints and as config.ini.

namespace braid::config {

/// Judges by the defaults that a run spells out, which a person does not.
bool is_written_by_run(const Settings& file);

/// Whether two spellings of the key's value say the same of `config`'s model. A pretrained model
/// spells out the head's width and RoPE's type, which a config may leave to their defaults.
bool mean_the_same(const Config& config, const std::string& key, const std::string& a,
                   const std::string& b);

/// Empty for an HDF5 file without a config. A file that cannot be read is an InputError.
Settings settings_saved_in(const std::filesystem::path& checkpoint);

/// The same for a checkpoint or a run's folder, but empty if it cannot be read.
Settings settings_if_readable(const std::filesystem::path& path);

/// Nothing if the run has no checkpoint, and empty if none can be read.
std::optional<Settings> settings_of_run(const std::filesystem::path& dir);

/// Empty if train.branch is not given, or cannot be read.
Settings settings_of_branch(const Settings& given);

/// A run's config.ini spells out the defaults that follow other keys, such as optim.min_lr. If
/// `file` is one, this returns those that `flags` leave alone, so that they can follow again. A run
/// that resumes keeps those that did not follow in `resumed`, its checkpoint's config.
Settings spelt_out_defaults(const Settings& file, const std::vector<Setting>& flags,
                            const std::optional<Settings>& resumed,
                            const Surroundings& surroundings);

/// Warns where `file` is an edited config.ini that still has such a default of train.branch.
std::vector<std::string> warnings_about_edits(const Settings& file, const Config& config,
                                              const std::vector<Setting>& flags,
                                              const Surroundings& surroundings);

/// Warns of each key that makes the model another than that of `branch`, the config in
/// train.branch.
std::vector<std::string> changes_of_model(const Config& config, const std::vector<Setting>& branch);

}  // namespace braid::config
