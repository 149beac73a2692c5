#pragma once

#include <string_view>

namespace braid {

/// Sends all later lines to standard error, where standard output belongs to someone else.
void log_to_stderr();

/// Writes one line, with the time, to standard output.
void log_info(std::string_view message);
void log_warning(std::string_view message);

}  // namespace braid
