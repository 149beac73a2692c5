#pragma once

#include "braid/tools/status/overview.h"

namespace braid::status {

/// A table with a line for each run, and for a sweep a last line about the whole.
std::vector<std::string> as_table(const Overview& overview);
/// The same as JSON objects, without a heading.
std::vector<std::string> as_json(const Overview& overview);

/// The text with U+FFFD for each control character, and for whatever is not UTF-8.
std::string printable(std::string_view text);

}  // namespace braid::status
