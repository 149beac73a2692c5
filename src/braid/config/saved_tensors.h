#pragma once

#include "braid/checkpoint/inspect.h"

namespace braid::config {

/// Adds a faulty tensor for each weight, and each state of its optimizer, that the checkpoint's
/// config calls for and the file lacks. A config that this Braid cannot read gets a warning
/// instead.
void add_missing_tensors(checkpoint::Inspection& inspection, const std::filesystem::path& path);

}  // namespace braid::config
