#include "braid/comm/topology/hccl_variables.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "braid/base/error.h"
#include "braid/base/log.h"
#include "braid/base/text.h"
#include "braid/comm/collectives/communicator.h"
#include "braid/comm/topology/interfaces.h"
#include "braid/comm/topology/member.h"
#include "braid/comm/topology/rank_table.h"

namespace braid::comm {
namespace {

/// Such as "L1:1, L2:0". The keys are in small letters.
std::map<std::string, int64_t> read_pairs(const std::string& origin, const std::string& given,
                                          const std::set<std::string>& keys, int64_t most,
                                          const char* example) {
  std::map<std::string, int64_t> values;
  for (const std::string& item : split_text(given, ',')) {
    const std::vector<std::string> pair = split_text(lowercase(item), ':');
    const int64_t value = pair.size() == 2 ? parse_integer(pair[1]).value_or(-1) : -1;
    if (value < 0 || value > most || !keys.contains(pair[0])) {
      throw InputError("{}={}: cannot read '{}'; expected the like of {}", origin, given, item,
                       example);
    }
    values[pair[0]] = value;
  }
  return values;
}

/// Such as "60000, 60050-60100", or "auto".
std::vector<uint16_t> read_ports(const std::string& text) {
  std::set<uint16_t> ports;
  for (const std::string& item : split_text(lowercase(text) == "auto" ? "" : text, ',')) {
    const size_t dash = item.find('-');
    const int64_t first = parse_integer(item.substr(0, dash)).value_or(0);
    const int64_t last = parse_integer(item.substr(dash + 1)).value_or(0);
    if (first < 1 || last < first || last > UINT16_MAX)
      throw InputError("'{}' is no port or range of ports, such as 60000-60050", item);
    for (int64_t port = first; port <= last; ++port) ports.insert(static_cast<uint16_t>(port));
  }
  return {ports.begin(), ports.end()};
}

constexpr std::array kKeys{"enable_hccl_config", "hccl_customized_default", "hccl_list_config",
                           "hccl_stride_config"};

int64_t megabytes(const std::string& text) {
  std::string digits = lowercase(text);
  if (digits.ends_with("mb")) digits.resize(digits.size() - 2);
  const int64_t count = parse_integer(digits).value_or(0);
  if (count < 1 || count > UINT32_MAX)
    throw InputError("'{}' is no size, such as 200 or 200MB", text);
  return count << 20;
}

std::vector<int64_t> numbers(const std::string& text, char separator) {
  std::vector<int64_t> values;
  for (const std::string& piece : split_text(text, separator)) {
    values.push_back(parse_integer(piece).value_or(-1));
    if (values.back() < 0 || values.back() > INT32_MAX) throw InputError("'{}' is no rank", piece);
  }
  return values;
}

/// Whether `group` has the ranks of a list such as 1-3-5.
bool is_list(const std::vector<int>& group, const std::string& text) {
  std::vector<int64_t> ranks = numbers(text, '-');
  std::sort(ranks.begin(), ranks.end());
  return std::equal(group.begin(), group.end(), ranks.begin(), ranks.end());
}

/// Whether `group` has the ranks of a stride such as 1-7:3, which means 1, 4 and 7.
bool is_stride(const std::vector<int>& group, std::string text) {
  const bool has_stride = std::count(text.begin(), text.end(), ':') == 1;
  const std::string given = text;
  std::replace(text.begin(), text.end(), ':', '-');
  const std::vector<int64_t> n = numbers(text, '-');
  if (!has_stride || n.size() != 3 || n[1] < n[0] || n[2] == 0) {
    throw InputError("'{}' is not FIRST-LAST:STRIDE", given);
  }
  int64_t next = n[0];
  return std::ssize(group) == (n[1] - n[0]) / n[2] + 1 &&
         std::all_of(group.begin(), group.end(),
                     [&](int rank) { return rank == std::exchange(next, next + n[2]); });
}

std::optional<int64_t> from_conf(const std::vector<int>& group, const std::string& conf) {
  std::map<std::string, std::string> values;
  for (const std::string& item : split_text(conf, ',')) {
    const size_t colon = item.find(':');
    if (colon == std::string::npos) throw InputError("'{}' is not key:value", item);
    values[lowercase(trim(item.substr(0, colon)))] = trim(item.substr(colon + 1));
  }
  for (const auto& entry : values) {
    if (std::find(kKeys.begin(), kKeys.end(), entry.first) != kKeys.end()) continue;
    log_warning(fmt::format("MS_DEV_HCCL_CONF: {} is ignored; the keys are {}", entry.first,
                            fmt::join(kKeys, ", ")));
  }
  const std::string enabled = lowercase(values["enable_hccl_config"]);
  if (enabled.empty() || enabled == "false") return std::nullopt;
  if (enabled != "true") throw InputError("enable_hccl_config is {}, not True or False", enabled);

  std::optional<int64_t> bytes;
  const auto apply = [&](const std::string& rules, const auto& is_group) {
    for (const std::string& rule : split_text(rules, '|')) {
      const std::vector<std::string> sides = split_text(rule, '=');
      if (sides.size() != 2) throw InputError("'{}' is not RANKS=SIZE", rule);
      const int64_t size = megabytes(sides[1]);
      if (is_group(group, sides[0])) bytes = size;
    }
  };
  if (values.contains("hccl_customized_default"))
    bytes = megabytes(values["hccl_customized_default"]);
  apply(values["hccl_list_config"], is_list);
  apply(values["hccl_stride_config"], is_stride);
  return bytes;
}

}  // namespace

int64_t staging_bytes(std::vector<int> group) {
  const std::string buffsize = environment("HCCL_BUFFSIZE");
  const std::string conf = environment("MS_DEV_HCCL_CONF");
  std::sort(group.begin(), group.end());
  const int64_t bytes = blaming("HCCL_BUFFSIZE", [&] {
    return buffsize.empty() ? Communicator::kDefaultStagingBytes : megabytes(buffsize);
  });
  return blaming("MS_DEV_HCCL_CONF", [&] { return from_conf(group, conf).value_or(bytes); });
}

double timeout_from_environment(const char* variable, double fallback) {
  const std::string given = environment(variable);
  if (given.empty()) return fallback;
  char* end = nullptr;
  const double value = std::strtod(given.c_str(), &end);
  if (*end != '\0' || !(value >= 0)) {
    throw InputError("{}={}: expected a number of seconds, or 0 for never", variable, given);
  }
  return value == 0 ? kNever : std::min(value, kNever);
}

void RetryPolicy::read_levels(const std::string& origin, const std::string& text) {
  for (const auto& [level, value] : read_pairs(origin, text, {"l0", "l1", "l2"}, 1, "L1:1,L2:0")) {
    if (level != "l0") (level == "l1" ? between_servers : between_pods) = value == 1;
  }
}

void RetryPolicy::read_parameters(const std::string& origin, const std::string& text) {
  for (const auto& [key, value] :
       read_pairs(origin, text, {"maxcnt", "holdtime", "intervaltime"}, INT32_MAX,
                  "MaxCnt:1,HoldTime:5000,IntervalTime:1000")) {
    if (key == "maxcnt") most_retries = value;
    if (key == "holdtime") hold_seconds = static_cast<double>(value) / 1e3;
    if (key == "intervaltime") interval_seconds = static_cast<double>(value) / 1e3;
  }
}

RetryPolicy retry_policy_from_environment() {
  RetryPolicy policy;
  policy.read_levels("HCCL_OP_RETRY_ENABLE", environment("HCCL_OP_RETRY_ENABLE"));
  policy.read_parameters("HCCL_OP_RETRY_PARAMS", environment("HCCL_OP_RETRY_PARAMS"));
  return policy;
}

Listening listening_from_environment() {
  constexpr int64_t kLeastBase = 1024, kMostBase = 65520;
  Listening listening{.ports_origin = "HCCL_HOST_SOCKET_PORT_RANGE"};
  std::string ports = environment("HCCL_HOST_SOCKET_PORT_RANGE");
  if (const std::string base = environment("HCCL_IF_BASE_PORT"); ports.empty() && !base.empty()) {
    const int64_t first = parse_integer(base).value_or(0);
    if (first < kLeastBase || first > kMostBase)
      throw InputError("HCCL_IF_BASE_PORT={}: expected {} to {}", base, kLeastBase, kMostBase);
    ports = fmt::format("{}-{}", first, UINT16_MAX);
    listening.ports_origin = "HCCL_IF_BASE_PORT";
  }
  listening.ports = blaming(listening.ports_origin, [&] { return read_ports(ports); });

  const std::string is_off = environment("HCCL_WHITELIST_DISABLE");
  if (is_off.empty() || is_off == "1") return listening;
  if (is_off != "0") throw InputError("HCCL_WHITELIST_DISABLE={}: expected 0 or 1", is_off);
  const std::string file = environment("HCCL_WHITELIST_FILE");
  if (file.empty()) throw InputError("HCCL_WHITELIST_DISABLE=0 needs HCCL_WHITELIST_FILE");
  listening.white_list = read_white_list(file);
  return listening;
}

std::vector<std::string> ignored_variables() {
  std::set<std::string_view> known{
      "HCCL_BUFFSIZE",      "HCCL_CONNECT_TIMEOUT",        "HCCL_DETERMINISTIC",
      "HCCL_EXEC_TIMEOUT",  "HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_IF_BASE_PORT",
      "HCCL_IF_IP",         "HCCL_OP_RETRY_ENABLE",        "HCCL_OP_RETRY_PARAMS",
      "HCCL_SOCKET_FAMILY", "HCCL_SOCKET_IFNAME",          "HCCL_WHITELIST_DISABLE"};
  if (environment("HCCL_WHITELIST_DISABLE") == "0") known.insert("HCCL_WHITELIST_FILE");
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = std::string_view(*entry).substr(0, std::strcspn(*entry, "="));
    // Huawei's benchmark has variables of its own.
    if (name.starts_with("HCCL_") && !name.starts_with("HCCL_TEST_") && !known.contains(name))
      names.emplace_back(name);
  }
  return names;
}

std::string host_ip() {
  const std::string given = environment("HCCL_IF_IP"), family = environment("HCCL_SOCKET_FAMILY");
  if (given.empty())
    return choose_address(of_family(host_interfaces(), family), environment("HCCL_SOCKET_IFNAME"));
  std::string ip = normal_ip(given);
  if (ip.empty())
    throw InputError("HCCL_IF_IP={}: expected one of this host's IPv4 or IPv6 addresses", given);
  return ip;
}

int deterministic_from_environment() {
  const std::map<std::string, int> levels{{"", 0}, {"false", 0}, {"true", 1}, {"strict", 2}};
  const std::string given = environment("HCCL_DETERMINISTIC");
  const auto level = levels.find(lowercase(given));
  if (level == levels.end())
    throw InputError("HCCL_DETERMINISTIC={}: expected false, true or strict", given);
  return level->second;
}

}  // namespace braid::comm
