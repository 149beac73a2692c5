#include "braid/comm/topology/table_entry.h"

#include <fcntl.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "braid/base/error.h"
#include "braid/base/file.h"
#include "braid/base/text.h"
#include "braid/comm/topology/member.h"

namespace braid::comm {
namespace {

using Json = nlohmann::json;

constexpr size_t kMostDepth = 32;
constexpr size_t kMostValues = size_t{1} << 21;
constexpr size_t kMostTextBytes = 1024;
constexpr uintmax_t kMostFileBytes = uintmax_t{64} << 20;

/// Parses JSON within the limits, and makes its keys lowercase. The library's own parser takes
/// quadratic time once it is given a callback.
class TableParser final : public Json::json_sax_t {
 public:
  explicit TableParser(std::string_view text) : text_(text), stream_(std::string(text)) {}

  Json parse() {
    Json::sax_parse(stream_, this, Json::input_format_t::json, true, /*ignore_comments=*/true);
    return std::move(root_);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(Json::binary_t& /*value*/) override { return add(nullptr); }
  bool start_object(size_t /*size*/) override { return add(Json::object()); }
  bool start_array(size_t /*size*/) override { return add(Json::array()); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool key(std::string& name) override {
    const auto [entry, is_new] = open_.back()->emplace(lowercase(name), nullptr);
    next_ = &*entry;
    if (is_new) return true;
    const std::string_view before = text_.substr(0, stream_.tellg());
    throw InputError("line {}: an object has the key {:.300} twice",
                     1 + std::count(before.begin(), before.end(), '\n'), Json(name).dump());
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view what = error.what();
    throw InputError("it is not JSON: {:.300}", what.substr(what.find("] ") + 2));
  }

 private:
  bool add(Json value) {
    if (open_.size() > kMostDepth) throw InputError("it is nested more than {} deep", kMostDepth);
    if (++values_ > kMostValues) throw InputError("it has more than {} values", kMostValues);
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    if (next_->is_structured()) open_.push_back(next_);
    return true;
  }

  std::string_view text_;
  std::istringstream stream_;
  Json root_;
  Json* next_ = &root_;      // Where the next value goes.
  std::vector<Json*> open_;  // The objects and lists that have not ended.
  size_t values_ = 0;
};

}  // namespace

std::string read_table_text(const std::filesystem::path& file) {
  std::string text = File(file, O_RDONLY).read_all(kMostFileBytes);
  if (text.size() > kMostFileBytes)
    throw InputError("it is larger than {} MiB", kMostFileBytes >> 20U);
  return text;
}

Json parse_table(std::string_view text) {
  if (const std::optional<int64_t> line = first_line_not_utf8(text)) {
    throw InputError(
        "line {} is not UTF-8; it may be UTF-16, or a Windows code page. Save it as UTF-8", *line);
  }
  return TableParser(text).parse();
}

TableEntry::TableEntry(const Json& json, std::string path) : json_(json), path_(std::move(path)) {
  if (!json.is_object()) throw InputError("{} must be an object", path_.empty() ? "it" : path_);
}

std::string TableEntry::text(const char* key) const {
  const Json* found = find(key);
  if (found == nullptr || found->is_null()) return "";
  if (found->is_number()) return found->dump();
  if (!found->is_string()) fail(key, "must be a string or a number");
  const auto& value = found->get_ref<const std::string&>();
  if (value.size() > kMostTextBytes)
    fail(key, fmt::format("is longer than {} bytes", kMostTextBytes));
  return std::string(trim(value));
}

std::string TableEntry::required(const char* key) const {
  std::string value = text(key);
  if (value.empty()) fail(key, "is missing");
  return value;
}

int64_t TableEntry::number(const char* key, int64_t low, int64_t high) const {
  const std::string value = required(key);
  const Json real = Json::parse(value, nullptr, false);  // Such as 1e4, or 8.0.
  const bool is_whole = real.is_number_float() && std::abs(real.get<double>()) <= INT32_MAX &&
                        real.get<double>() == std::floor(real.get<double>());
  const int64_t parsed = is_whole ? real.get<int64_t>() : parse_integer(value).value_or(low - 1);
  if (parsed < low || parsed > high) {
    fail(key, fmt::format("is {}, not a whole number from {} to {}", value, low, high));
  }
  return parsed;
}

std::string TableEntry::ip(const char* key) const {
  const std::string value = text(key);
  std::string normal = normal_ip(value);
  if (!value.empty() && normal.empty()) {
    fail(key, fmt::format("is {}, not one host's IPv4 or IPv6 address", value));
  }
  return normal;
}

uint16_t TableEntry::port(const char* key) const {
  return text(key).empty() ? 0 : number(key, 1, UINT16_MAX);
}

std::vector<TableEntry> TableEntry::list(const char* key) const {
  if (!has(key) || !find(key)->is_array()) fail(key, "must be a list");
  std::vector<TableEntry> entries;
  for (const Json& item : *find(key)) {
    entries.emplace_back(item, fmt::format("{}[{}]", path_of(key), entries.size()));
  }
  return entries;
}

void TableEntry::fail(const char* key, std::string_view problem) const {
  throw InputError("{} {}", path_of(key), problem);
}

std::vector<std::string> TableEntry::ips(const char* key) const {
  if (!has(key)) return {};
  if (!find(key)->is_array()) fail(key, "must be a list");
  std::vector<std::string> all;
  for (const Json& item : *find(key)) {
    const Json alone = Json::object({{key, item}});
    all.push_back(TableEntry(alone, path_).ip(key));
  }
  return all;
}

const Json* TableEntry::find(const char* key) const {
  const auto found = json_.find(key);
  return found == json_.end() ? nullptr : &*found;
}

}  // namespace braid::comm
