#include "braid/cluster/network.h"

#include <cstring>
#include <numeric>
#include <sstream>

#include "braid/base/text.h"
#include "braid/comm/collectives/host.h"
#include "braid/comm/topology/hccl_variables.h"
#include "braid/comm/topology/interfaces.h"
#include "braid/comm/topology/rank_table.h"

namespace braid::cluster {
namespace {

namespace tcp = comm::tcp;
using comm::Member;

/// This rank's addresses, as far as the config gives them. Ranks of one `server` need no backup
/// NIC.
Member own_member(const Config::Comm& config, int rank, int ranks) {
  if (!config.rank_table.empty()) {
    const comm::Members members = comm::read_rank_table(config.rank_table);
    if (std::ssize(members) != ranks) {
      throw InputError("rank table {} has {}, but the job has {}", config.rank_table.string(),
                       counted(std::ssize(members), "rank"), ranks);
    }
    return {members[rank].primary, members[rank].backup, std::to_string(rank)};
  }
  const auto address = [](const char* key, const std::string& name) {
    return blaming(fmt::format("{} on {}", key, comm::host_name()), [&] {
      return comm::NetAddress{
          name.empty() ? "" : comm::address_of_interface(comm::host_interfaces(), name)};
    });
  };
  return {address("comm.interface", config.interface),
          address("comm.backup_interface", config.backup_interface), comm::host_name()};
}

comm::Members gather_members(comm::Communicator& communicator, const Member& own) {
  comm::Members members;
  for (const std::string& text : comm::all_gather(
           communicator, fmt::format("{}\n{}\n{}\n{} {}", own.primary.ip, own.backup.ip, own.server,
                                     own.primary.port, own.backup.port))) {
    std::istringstream lines(text);
    Member& member = members.emplace_back();
    for (std::string* line : {&member.primary.ip, &member.backup.ip, &member.server})
      std::getline(lines, *line);
    lines >> member.primary.port >> member.backup.port;
  }
  return members;
}

tcp::Token share_secret(comm::Communicator& communicator) {
  const tcp::Token own = tcp::random_token();
  const std::string text =
      comm::broadcast(communicator, {reinterpret_cast<const char*>(own.data()), own.size()});
  tcp::Token secret{};
  std::memcpy(secret.data(), text.data(), secret.size());
  return secret;
}

std::vector<tcp::NicOrder> backup_orders(const Config::Comm& config, int ranks) {
  std::vector<int64_t> ends(ranks);  // Of the longest range that begins at each rank.
  for (const Range listed : config.use_backup) {
    if (listed.end > ranks) {
      throw InputError("comm.use_backup lists rank {}, but the ranks are 0 to {}", listed.end - 1,
                       ranks - 1);
    }
    ends[listed.begin] = std::max(ends[listed.begin], listed.end);
  }
  std::vector<tcp::NicOrder> orders;
  int64_t end = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    end = std::max(end, ends[rank]);
    if (rank < end) orders.push_back({rank, comm::Nic::Backup});
  }
  return orders;
}

std::string summarize(const Config::Comm& config, const comm::Members& members, int64_t links) {
  const int64_t all = std::ssize(members) * (std::ssize(members) - 1) / 2;
  const int64_t backed =
      std::count_if(members.begin(), members.end(), std::mem_fn(&Member::has_backup));
  const std::string which =
      config.rank_table.empty()
          ? fmt::format("those between hosts, on {} and {}", config.interface,
                        config.backup_interface)
          : fmt::format("those of the {} with a backup_device_ip", counted(backed, "rank"));
  return fmt::format("{} of {} protected by a backup NIC, over TCP: {}{}", links,
                     counted(all, "link"), which, links < all ? "; the rest use MPI" : "");
}

}  // namespace

Network::Network(const Config::Comm& config, const comm::mpi::Session& session,
                 comm::Communicator& communicator)
    : session_(session), communicator_(communicator) {
  tcp::TransportPlan plan{.rank = communicator.rank()};
  const int ranks = communicator.size();
  Member own;
  int64_t staging_bytes = 0;
  comm::agree(communicator, [&] {
    std::vector<int> world(ranks);
    std::iota(world.begin(), world.end(), 0);
    staging_bytes = comm::staging_bytes(world);
    own = own_member(config, plan.rank, ranks);
    orders_ = backup_orders(config, ranks);
  });
  plan.members = gather_members(communicator, own);
  for (const Member& peer : plan.members) {
    plan.elsewhere.push_back(peer.server == own.server || !comm::link_has_backup(own, peer));
  }
  const uint64_t own_links = std::count(plan.elsewhere.begin(), plan.elsewhere.end(), false);
  const auto links = static_cast<int64_t>(comm::all_reduce(communicator, {own_links})[0] / 2);

  plan.timeouts.operation = config.timeout_seconds();
  plan.timeouts.connect = std::min(plan.timeouts.connect, plan.timeouts.operation);
  plan.timeouts.failover = config.failover_timeout;
  plan.sends_eagerly = true;
  plan_ = std::move(plan);
  if (links > 0) {
    summary_ = summarize(config, plan_.members, links);
    warn_if_mpi_shares(own);
    listen();
  } else if (!own.primary.ip.empty() || !config.use_backup.empty()) {
    const bool is_one_host = own.has_backup();
    warnings_.push_back(fmt::format(
        "no link is protected, and all use MPI: {}",
        is_one_host ? "the ranks are on one host"
                    : "neither comm.backup_interface nor a rank table gives a backup NIC"));
  }
  communicator.reconnect(connect(usual_peers(communicator.hierarchy())), staging_bytes);
}

void Network::listen() {
  const tcp::Token secret = share_secret(communicator_);
  Member own = plan_.members[plan_.rank];
  comm::agree(communicator_, [&] {
    try {
      endpoint_ = tcp::listen(own, secret);
    } catch (const comm::Failure& error) {
      throw InputError("rank {}, on {}, {}", plan_.rank, comm::host_name(), error.what());
    }
  });
  plan_.members = gather_members(communicator_, own);
}

std::unique_ptr<comm::Transport> Network::connect(const std::vector<int>& peers) {
  tcp::TransportPlan plan = plan_;
  plan.elsewhere.assign(plan.elsewhere.size(), true);
  for (const int peer : peers) plan.elsewhere[peer] = plan_.elsewhere[peer];
  return connect(std::move(plan));
}

std::unique_ptr<comm::Transport> Network::connect(tcp::TransportPlan plan) {
  std::unique_ptr<comm::Transport> mpi = session_.connect(plan.timeouts.operation);
  if (!endpoint_) return mpi;
  plan.transport_id += transports_.size();
  auto transport = std::make_unique<tcp::TcpTransport>(endpoint_, std::move(plan), std::move(mpi));
  transport->order(orders_);
  comm::agree(communicator_, [&] { transport->await_links(); });
  transports_.push_back(transport.get());
  return transport;
}

// Open MPI's requests hang on a dead link, and it cannot choose a NIC for each communicator.
void Network::warn_if_mpi_shares(const Member& own) {
  for (const comm::Interface& interface : comm::host_interfaces()) {
    if (interface.ip != own.primary.ip) continue;
    const auto avoids = [&](const std::string& part) {
      const std::string included = environment(("OMPI_MCA_" + part + "_tcp_if_include").c_str());
      return included.empty()
                 ? comm::is_listed(interface,
                                   environment(("OMPI_MCA_" + part + "_tcp_if_exclude").c_str()))
                 : !comm::is_listed(interface, included);
    };
    const bool may_use_ucx =
        environment("OMPI_MCA_pml") != "ob1" && environment("UCX_NET_DEVICES").empty();
    const bool has_daemons = !environment("OMPI_MCA_orte_hnp_uri").empty();  // mpirun sets it.
    if (avoids("btl") && !may_use_ucx && (!has_daemons || avoids("oob"))) continue;
    warnings_.push_back(
        fmt::format("MPI itself may use the primary NIC, {}, and would hang without it. To move it "
                    "to another, give mpirun --mca pml ob1 --mca btl_tcp_if_include NAME --mca "
                    "oob_tcp_if_include NAME, or set those as OMPI_MCA_ variables",
                    interface.name));
    return;
  }
}

tcp::Traffic Network::traffic() {
  tcp::Traffic sum;
  for (tcp::TcpTransport* transport : transports_) {
    const tcp::Traffic own = transport->traffic();
    sum.primary_bytes += own.primary_bytes;
    sum.backup_bytes += own.backup_bytes;
    sum.failovers += own.failovers;
  }
  return sum;
}

}  // namespace braid::cluster
