#pragma once

#include <filesystem>
#include <set>
#include <string_view>

#include "braid/comm/topology/member.h"

namespace braid::comm {

/// The ranks of an HCCL rank table, version 1.0, 1.2 or 2.0. Ports that it does not give are 0.
/// Anything wrong is an InputError that names the field.
Members parse_rank_table(std::string_view text);
Members read_rank_table(const std::filesystem::path& file);

/// Fixes the ports for ranks that cannot tell each other theirs. On each address, in rank order, a
/// port of 0 becomes the first from 16666 on that the table leaves free.
void assign_ports(Members& members);

/// The addresses in a file such as {"host_ip": ["192.0.2.1"], "device_ip": []}.
std::set<std::string> read_white_list(const std::filesystem::path& file);

}  // namespace braid::comm
