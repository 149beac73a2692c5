#pragma once

#include "braid/train/data_input.h"

// Whether a run's inputs fit one another, and its model.

namespace braid::train {

/// Adds a fault or a warning to `other` if one of the two is text and one holds tokens.
void compare_contents(const DataInput& first, DataInput& other);

/// Warns of training data that is text, where the model seems to be meant for tokens.
void warn_of_text(const Config& config, DataInput& train);

/// Warns if whole packing cuts documents that have a loss mask.
void warn_of_cuts(const Config& config, DataInput& input, const data::Dataset& dataset);

}  // namespace braid::train
