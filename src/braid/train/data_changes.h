#pragma once

#include "braid/checkpoint/weights.h"
#include "braid/config/config.h"
#include "braid/data/content.h"

// What a job's settings change about the data of the checkpoint that it starts from.

namespace braid::train {

/// What the model was trained on: by the first file of its training data, or if that is gone, as
/// far as its config tells.
data::Content content_learnt(const checkpoint::Weights& weights);

/// Warnings for a branch that reads the data of its `parent` in another order.
std::vector<std::string> changes_of_order(const Config& config, const checkpoint::Header& parent);

/// A warning if data.valid_fraction holds out more of the checkpoint's data than its run did.
std::vector<std::string> changes_of_held_out(const Config& config,
                                             const checkpoint::Header& header);

/// A warning if the settings make a validation take other tokens than up to the checkpoint.
std::vector<std::string> changes_of_validation(const Config& config,
                                               const checkpoint::Header& header);

/// The error's text for a checkpoint whose fingerprint is not that of data.train.
std::string describe_changed_tokens(const Config& config, const checkpoint::Header& header);

}  // namespace braid::train
