#pragma once

#include "braid/train/data_input.h"

// Which of the tokenizers of a job's data and model is the job's own.

namespace braid::train {

/// A folder with a tokenizer, and what gives it.
struct NamedTokenizer {
  std::string origin;
  std::filesystem::path folder;  ///< Empty if there is none.
};

/// The tokenizer of the weights that a job starts from: the run's own, train.branch's or
/// train.init's.
NamedTokenizer tokenizer_of_start(const Config& config);

struct TokenizerChoice {
  std::filesystem::path folder;  ///< Empty if there is none.
  std::vector<std::string> warnings;
};

/// Chooses data.tokenizer, or else the largest of the training data's and `of_model`; among equals
/// one with a chat template, and first that of data with a loss mask. It is an InputError if any
/// two give an id to different tokens, or if model.vocab is too small.
TokenizerChoice agree_on_tokenizer(const Config& config,
                                   const std::vector<const DataInput*>& inputs,
                                   const NamedTokenizer& of_model);

}  // namespace braid::train
