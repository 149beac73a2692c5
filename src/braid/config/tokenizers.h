#pragma once

#include "braid/config/options.h"

// Where the tokenizers of data, runs and models lie. Each function that finds none returns an empty
// path.

namespace braid::config {

/// The folder in which a run keeps a copy of its tokenizer.
inline std::filesystem::path tokenizer_in_run(const std::filesystem::path& dir) {
  return dir / "tokenizer";
}

/// Unless model.vocab is given, gives it the size of the largest of data.tokenizer and the training
/// data's tokenizers. Warns of data that is not there to tell.
void adopt_tokenizer_size(Settings& given, const std::filesystem::path& run_dir,
                          std::vector<std::string>& warnings);

/// The tokenizer of a Hugging Face folder, a run or a checkpoint: its own, or else that of its
/// data, or of the nearest model that it began from.
std::filesystem::path tokenizer_of_model(const std::filesystem::path& model);

/// The Hugging Face folder that a checkpoint's model began as, through any train.init and
/// train.branch that still exist, or the train.init on that way that is gone.
std::filesystem::path pretrained_ancestor(const std::filesystem::path& checkpoint);

}  // namespace braid::config
