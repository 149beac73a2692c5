#pragma once

#include "braid/data/token_files.h"

namespace braid::data {

/// The files that a list of entries gives, and what there is to say about them.
struct FileSet {
  std::vector<TokenFile> files;
  bool is_trimmed = false;  ///< Take::All would give more files.
  std::vector<std::string> warnings;
  std::vector<std::string> faults;  ///< The files can be read, but surely not as was meant.
};

/// Finds the files as find_files does, and opens them.
FileSet open_file_set(const std::vector<std::string>& entries, const std::filesystem::path& output,
                      Format format, Take take);

/// Leaves the files of `valid` out of `train`, unless an entry names them, or fewer than
/// `least_tokens` would remain. It warns of whatever the two still share, naming `valid_key`.
void hold_out(FileSet& train, const FileSet& valid, std::string_view valid_key, Take take,
              int64_t least_tokens);

/// Warns of files that come twice, above all where one comes after the token `validated_from`.
void warn_of_repeats(FileSet& set, int64_t validated_from = INT64_MAX);

}  // namespace braid::data
