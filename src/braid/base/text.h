#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// `text` without the spaces, tabs and carriage returns at its ends.
std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

/// The trimmed pieces between separators, without the empty ones.
std::vector<std::string> split_text(std::string_view text, char separator);

/// Nothing unless all of the text, once trimmed, is one decimal number.
std::optional<int64_t> parse_integer(std::string_view text);

/// Lines count from 1. A zero byte, which UTF-16 is full of, counts as not UTF-8.
std::optional<int64_t> first_line_not_utf8(std::string_view text);

/// An environment variable's trimmed value; empty if it is not set.
std::string environment(const char* name);

/// The text as one word of a shell's command, in quotes if it needs them.
std::string shell_word(const std::string& text);

/// A count with its noun, such as "1 rank" or "2 ranks".
std::string counted(int64_t count, std::string_view noun);

}  // namespace braid
