#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

// HCCL's JSON files, as people write them: with comments, in any letter case, and with or without
// quotes around numbers. Anything wrong is an InputError that names its place.

namespace braid::comm {

std::string read_table_text(const std::filesystem::path& file);
/// Its keys are in small letters.
nlohmann::json parse_table(std::string_view text);

/// A JSON object that knows its place in the table.
class TableEntry {
 public:
  TableEntry(const nlohmann::json& json, std::string path);

  bool has(const char* key) const { return find(key) != nullptr; }
  /// A key's string or number, as text; empty if the key is absent.
  std::string text(const char* key) const;
  std::string required(const char* key) const;
  int64_t number(const char* key, int64_t low, int64_t high) const;
  /// These two are empty and 0 if the key is absent.
  std::string ip(const char* key) const;
  uint16_t port(const char* key) const;

  std::vector<TableEntry> list(const char* key) const;
  /// A list of addresses, which may be absent.
  std::vector<std::string> ips(const char* key) const;

  [[noreturn]] void fail(const char* key, std::string_view problem) const;

 private:
  const nlohmann::json* find(const char* key) const;
  std::string path_of(const char* key) const { return path_.empty() ? key : path_ + "." + key; }

  const nlohmann::json& json_;
  std::string path_;
};

}  // namespace braid::comm
