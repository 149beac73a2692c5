#pragma once

#include <functional>
#include <span>
#include <vector>

#include "braid/executor/executor.h"
#include "braid/inference/saved_model.h"
#include "braid/model/parameters.h"

namespace braid::inference {

/// Gives all the elements of a weight.
using ReadWeight = std::function<std::vector<float>(const model::Parameter&)>;

/// Reads from `saved`, which must outlive the function.
ReadWeight weights_of(const SavedModel& saved);

/// Puts each weight in its place in the executor's memory, rounded to the dtype that its graph has
/// for it. That graph must still exist.
void upload_weights(std::span<const model::Parameter> parameters, const ReadWeight& read,
                    const executor::Executor& executor, Device& device);

}  // namespace braid::inference
