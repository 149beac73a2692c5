#include "braid/bindings/hccl/core/worlds.h"

#include <cstring>
#include <list>

#include "braid/base/random.h"
#include "braid/base/text.h"
#include "braid/comm/tcp/rendezvous.h"
#include "braid/comm/topology/hccl_variables.h"
#include "braid/comm/topology/rank_table.h"

namespace braid::hccl {
namespace {

namespace tcp = comm::tcp;

/// A plan with the timeouts and the failover rules, and no members yet.
tcp::TransportPlan first_plan(const CommConfig& config = {}) {
  comm::deterministic_from_environment();  // Only to refuse a bad value.
  for (const std::string& name : comm::ignored_variables()) say_ignored(name);
  tcp::TransportPlan plan;
  config.steer(plan);
  return plan;
}

void say_ignored_without_root_info(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (!environment(name).empty())
      say_ignored(fmt::format("{} for this kind of communicator", name));
  }
}

std::shared_ptr<HcclCommunicator> link_up(HcclCommunicator::Place place, const CommConfig& config) {
  place.device = Runtime::current_device();
  auto communicator = std::make_shared<HcclCommunicator>(std::move(place), config);
  communicator->await_links();
  return communicator;
}

/// Ends each rendezvous that has done its work, and starts a new one if `ip` is given.
std::optional<tcp::UniqueId> manage_rendezvous(const std::string& ip = "",
                                               double timeout_seconds = 0) {
  static std::mutex mutex;
  static auto* const servers = new std::list<tcp::Rendezvous>;
  const std::lock_guard lock(mutex);
  servers->remove_if(std::mem_fn(&tcp::Rendezvous::is_over));
  if (ip.empty()) return std::nullopt;
  return servers->emplace_back(ip, timeout_seconds, comm::listening_from_environment()).unique_id();
}

}  // namespace

HcclRootInfo make_root_info() {
  const tcp::UniqueId unique_id =
      *manage_rendezvous(comm::host_ip(), first_plan().timeouts.connect);
  HcclRootInfo root{};
  std::memcpy(root.internal, &unique_id, sizeof(unique_id));
  return root;
}

std::shared_ptr<HcclCommunicator> join_root(const HcclRootInfo& root, int rank, int ranks,
                                            const CommConfig& config) {
  tcp::UniqueId unique_id;
  std::memcpy(static_cast<void*>(&unique_id), root.internal, sizeof(unique_id));
  if (unique_id.magic != tcp::kMagic) {
    throw InputError(
        "the root info is not from this library's HcclGetRootInfo; copy all {} bytes of it",
        HCCL_ROOT_INFO_BYTES);
  }
  HcclCommunicator::Place place{.plan = first_plan(config)};
  comm::Member own{{comm::host_ip()}};
  place.endpoint = tcp::listen(own, unique_id.secret, comm::listening_from_environment());
  place.plan.rank = rank;
  place.plan.members =
      tcp::join(*place.endpoint, unique_id, rank, ranks, own.primary, place.plan.timeouts.connect);
  std::shared_ptr<HcclCommunicator> communicator = link_up(std::move(place), config);
  manage_rendezvous();
  return communicator;
}

std::shared_ptr<HcclCommunicator> join_table(const std::string& path, int rank,
                                             const CommConfig& config) {
  if (std::error_code error; !std::filesystem::exists(path, error)) {
    throw HcclError(HCCL_E_OPEN_FILE_FAILURE, "there is no rank table {}", path);
  }
  HcclCommunicator::Place place{.plan = first_plan(config)};
  comm::Members& members = place.plan.members = comm::read_rank_table(path);
  if (rank < 0 || rank >= std::ssize(members)) {
    throw InputError("rank table {} has {}, so no rank {}", path,
                     counted(std::ssize(members), "rank"), rank);
  }
  say_ignored_without_root_info({"HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_IF_BASE_PORT"});
  comm::assign_ports(members);
  // Unlike a root info, a table serves many worlds.
  place.plan.transport_id = hash(place.plan.transport_id, config.name);
  place.plan.rank = rank;
  place.endpoint =
      tcp::listen(members[rank], tcp::derive_secret(members, environment("BRAID_HCCL_SECRET")),
                  comm::listening_from_environment());
  return link_up(std::move(place), config);
}

std::vector<std::shared_ptr<HcclCommunicator>> make_local_world(const std::vector<int>& devices) {
  say_ignored_without_root_info(
      {"HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_IF_BASE_PORT", "HCCL_WHITELIST_FILE"});
  const tcp::Token secret = tcp::random_token();
  tcp::TransportPlan plan = first_plan();
  plan.members.assign(devices.size(), {{"127.0.0.1"}});
  std::vector<std::shared_ptr<tcp::Endpoint>> endpoints;
  for (comm::Member& member : plan.members) endpoints.push_back(tcp::listen(member, secret));
  std::vector<std::shared_ptr<HcclCommunicator>> communicators;
  for (plan.rank = 0; plan.rank < std::ssize(devices); ++plan.rank) {
    communicators.push_back(std::make_shared<HcclCommunicator>(
        HcclCommunicator::Place{endpoints[plan.rank], plan, {}, devices[plan.rank]}, CommConfig{}));
  }
  for (const auto& communicator : communicators) communicator->await_links();
  return communicators;
}

}  // namespace braid::hccl
