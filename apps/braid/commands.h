#pragma once

#include <string>
#include <vector>

namespace braid::app {

/// The words after a command's name.
using Arguments = std::vector<std::string>;

/// Each command returns the exit status, or throws.
int train_command(const Arguments& arguments);

}  // namespace braid::app
