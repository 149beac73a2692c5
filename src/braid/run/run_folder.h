#pragma once

#include <filesystem>
#include <optional>
#include <string>

// What a job does about files that it finds in a run's folder.

namespace braid::run {

/// Moves the files that a new run would overwrite, if any, into a new folder, which it returns.
std::optional<std::filesystem::path> set_aside_earlier_run(const std::filesystem::path& dir);

/// Writes config.ini. One that is there already is set aside, and its new path returned, unless
/// it holds `text`, or the config of the checkpoint that the job resumes from.
std::optional<std::filesystem::path> write_config(const std::filesystem::path& dir,
                                                  const std::string& text,
                                                  const std::string& checkpoint_config);

/// The folder of `config_file`, if that is the config.ini of a run that has been copied or moved,
/// and its run.dir has not been edited since.
std::optional<std::filesystem::path> relocated_run(const std::filesystem::path& config_file);

/// Gives the run a copy of the tokenizer in `source`, or none if that is empty. Returns where it
/// has set another tokenizer aside.
std::optional<std::filesystem::path> keep_tokenizer(const std::filesystem::path& dir,
                                                    const std::filesystem::path& source);

}  // namespace braid::run
