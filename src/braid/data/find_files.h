#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "braid/data/tokenized_folder.h"

namespace braid::data {

/// Whether to leave out what a folder or a glob takes in by mistake. Version 0.1.0 left out
/// nothing, so its runs go on with `All`.
enum class Take : bool { Data, All };

struct FoundFile {
  std::string path;
  bool is_named = false;  ///< An entry names the file itself, so it is never left out.
  bool is_cache = false;  ///< Megatron or GPT-NeoX keeps the order of its samples in it.
  std::shared_ptr<const TokenizedFolder> tokenized;  ///< Null unless the file is a shard of one.

  const TokenizedFolder::Shard& shard() const {
    return tokenized->shards.at(std::filesystem::path(path).filename());
  }
};

/// The files that `entries` name, in the entries' order. An entry is a file, a folder or a glob.
/// Folders are searched to any depth, without hidden names; their files, like a glob's matches, are
/// sorted by the bytes of their paths. An entry that gives no file is an InputError, and so are
/// links that multiply the paths to the same files without measure.
/// Megatron's .idx files, and its prefixes without an extension, stand for their .bin files.
/// Their loss masks are no data, and of a tokenized folder only the shards are taken.
/// The folder `output` is left out, so that a run never reads what it writes.
std::vector<FoundFile> find_files(const std::vector<std::string>& entries,
                                  const std::filesystem::path& output = {}, Take take = Take::Data);

}  // namespace braid::data
