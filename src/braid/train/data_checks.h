#pragma once

#include "braid/train/data_input.h"

// Whether a run's inputs fit one another, and its model.

namespace braid::train {

/// Adds a fault or a warning to `other` if one of the two is text and one holds tokens.
void compare_contents(const DataInput& first, DataInput& other);

/// Warns of training data that is text, where the model seems to be meant for tokens.
void warn_of_text(const Config& config, DataInput& train);

/// A folder with a tokenizer, and what gives it.
struct NamedTokenizer {
  std::string origin;
  std::filesystem::path folder;  ///< Empty if there is none.
};

/// The tokenizer of the weights that a job starts from: the run's own, train.branch's or
/// train.init's.
NamedTokenizer tokenizer_of_start(const Config& config);

/// Returns data.tokenizer, or else that of the first tokenized input, or else `of_model`. It is an
/// InputError if two of them give an id to different tokens, or if model.vocab is too small.
std::filesystem::path agree_on_tokenizer(const Config& config,
                                         const std::vector<const DataInput*>& inputs,
                                         const NamedTokenizer& of_model);

}  // namespace braid::train
