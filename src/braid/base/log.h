#pragma once

#include <string_view>

namespace braid {

/// Writes one line, with the time, to standard output.
void log_info(std::string_view message);
void log_warning(std::string_view message);

}  // namespace braid
