// HCCL's functions that make and manage communicators.

#include <hccl/hccl.h>

#include <array>

#include "braid/base/text.h"
#include "braid/bindings/hccl/arguments.h"
#include "braid/bindings/hccl/core/worlds.h"
#include "braid/bindings/hccl/grouped_calls.h"
#include "braid/comm/topology/hccl_variables.h"

using namespace braid;
using namespace braid::hccl;

namespace {

constexpr uint32_t kMostRanks = 1U << 20U;

std::atomic<int> deterministic = -1;  // -1 until HcclSetConfig sets it.

/// `prepare` reads the arguments, and returns the function that meets the other ranks.
template <class Prepare>
HcclResult meet(const char* function, HcclComm* comm, const Prepare& prepare) {
  return guarded(function, [&] {
    *not_null(comm, "the place for the communicator") = nullptr;
    GroupedCalls::of_thread().create(comm, prepare());
  });
}

HcclResult from_root(const char* function, uint32_t ranks, const HcclRootInfo* root, uint32_t rank,
                     const HcclCommConfig* config, HcclComm* comm) {
  return meet(function, comm, [&] {
    if (rank >= ranks || ranks > kMostRanks)
      throw InputError("there can be no rank {} of {}", rank, ranks);
    return [=, info = *not_null(root, "rootInfo"), settings = read_config(config)] {
      return join_root(info, static_cast<int>(rank), static_cast<int>(ranks), settings);
    };
  });
}

HcclResult from_table(const char* function, const char* table, uint32_t rank,
                      const HcclCommConfig* config, HcclComm* comm) {
  return meet(function, comm, [&] {
    const std::string path =
        table == nullptr || *table == '\0' ? environment("RANK_TABLE_FILE") : table;
    if (path.empty())
      throw HcclError(HCCL_E_PTR, "no rank table is given, and RANK_TABLE_FILE is not set");
    return [=, settings = read_config(config)] {
      return join_table(path, static_cast<int>(rank), settings);
    };
  });
}

void check_key(HcclConfig config) {
  if (config != HCCL_DETERMINISTIC) throw InputError("the only setting is HCCL_DETERMINISTIC");
}

}  // namespace

HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo) {
  return guarded(__func__, [&] {
    HcclRootInfo& result = *not_null(rootInfo, "rootInfo");
    result = make_root_info();
  });
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                HcclComm* comm) {
  return from_root(__func__, nRanks, rootInfo, rank, nullptr, comm);
}

HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                      const HcclCommConfig* config, HcclComm* comm) {
  return from_root(__func__, nRanks, rootInfo, rank, config, comm);
}

HcclResult HcclCommInitClusterInfo(const char* clusterInfo, uint32_t rank, HcclComm* comm) {
  return from_table(__func__, clusterInfo, rank, nullptr, comm);
}

HcclResult HcclCommInitClusterInfoConfig(const char* clusterInfo, uint32_t rank,
                                         HcclCommConfig* config, HcclComm* comm) {
  return from_table(__func__, clusterInfo, rank, config, comm);
}

HcclResult HcclCommInitAll(uint32_t ndev, int32_t* devices, HcclComm* comms) {
  return guarded(__func__, [&] {
    not_null(comms, "comms");
    if (ndev == 0) throw InputError("ndev is 0");
    std::vector<int> listed;
    for (const int device : std::span(not_null(devices, "devices"), ndev)) {
      if (std::count(listed.begin(), listed.end(), device) > 0)
        throw InputError("device {} is listed twice", device);
      listed.push_back(Runtime::checked_device(device));
    }
    for (auto& communicator : make_local_world(listed))
      *comms++ = HcclCommunicator::handles().add(std::move(communicator));
  });
}

HcclResult HcclCreateSubCommConfig(HcclComm* comm, uint32_t rankNum, uint32_t* rankIds,
                                   uint64_t subCommId, uint32_t subCommRankId,
                                   HcclCommConfig* config, HcclComm* subComm) {
  HcclComm parent_handle = comm == nullptr ? nullptr : *comm;
  return guarded(__func__, [&] {
    *not_null(subComm, "the place for the communicator") = nullptr;
    const auto parent = communicator_of(parent_handle);
    if (rankIds == nullptr && subCommId == 0xffffffffU) return;
    const std::vector<int> ranks = read_ranks(rankIds, rankNum, parent->size());
    if (subCommRankId >= rankNum || ranks[subCommRankId] != parent->rank()) {
      throw InputError("this is rank {}, which is not at rankIds[{}]", parent->rank(),
                       subCommRankId);
    }
    *subComm =
        HcclCommunicator::handles().add(parent->split(ranks, subCommId, read_config(config)));
  });
}

HcclResult HcclCommDestroy(HcclComm comm) {
  return guarded(__func__, [&] {
    communicator_of(comm)->finish();  // Meanwhile another thread can still suspend it.
    HcclCommunicator::handles().take(comm);
  });
}

HcclResult HcclCommSuspend(HcclComm comm) {
  return guarded(__func__, [&] { communicator_of(comm)->suspend(); });
}

HcclResult HcclCommResume(HcclComm comm) {
  return guarded(__func__, [&] { communicator_of(comm)->resume(); });
}

HcclResult HcclCommWorkingDevNicSet(HcclComm comm, uint32_t* ranks, bool* useBackup,
                                    uint32_t nRanks) {
  return guarded(__func__, [&] {
    const auto communicator = communicator_of(comm);
    std::vector<comm::tcp::NicOrder> orders;
    for (const int rank :
         nRanks == 0 ? std::vector<int>{} : read_ranks(ranks, nRanks, communicator->size())) {
      const bool backup = not_null(useBackup, "useBackup")[orders.size()];
      orders.push_back({rank, backup ? comm::Nic::Backup : comm::Nic::Primary});
    }
    communicator->set_nics(orders);
  });
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank) {
  return guarded(__func__, [&] { *not_null(rank, "rank") = communicator_of(comm)->rank(); });
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t* rankSize) {
  return guarded(__func__,
                 [&] { *not_null(rankSize, "rankSize") = communicator_of(comm)->size(); });
}

HcclResult HcclGetCommName(HcclComm comm, char* commName) {
  return guarded(__func__, [&] {
    const std::string name = communicator_of(comm)->name();
    std::copy_n(name.c_str(), name.size() + 1, not_null(commName, "commName"));
  });
}

HcclResult HcclCommGetHandleWithName(const char* commName, HcclComm* comm) {
  return guarded(__func__, [&] {
    const std::string name = not_null(commName, "commName");
    HcclComm& result = *not_null(comm, "comm");
    result =
        HcclCommunicator::find([&](const HcclCommunicator& one) { return one.name() == name; });
    if (result == nullptr)
      throw HcclError(HCCL_E_NOT_FOUND, "this device has no communicator named {}", name);
  });
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* asyncError) {
  const char* function = __func__;
  return guarded(function, [&] {
    const auto communicator = communicator_of(comm);
    *not_null(asyncError, "asyncError") = guarded(function, [&] { communicator->check(); });
  });
}

const char* HcclGetErrorString(HcclResult code) {
  constexpr std::array kMeanings{"no error",
                                 "a bad argument, or calls that do not match",
                                 "a null pointer",
                                 "no memory",
                                 "an internal error",
                                 "not supported",
                                 "not found",
                                 "not available",
                                 "a system call failed",
                                 "a peer took too long",
                                 "a file cannot be opened",
                                 "a TCP connection cannot be made",
                                 "a RoCE connection cannot be made",
                                 "a TCP transfer failed",
                                 "a RoCE transfer failed",
                                 "the runtime failed",
                                 "the driver failed",
                                 "profiling failed",
                                 "a compute engine failed",
                                 "the network failed",
                                 "try again",
                                 "a peer has died, failed or left",
                                 "the communicator is suspended",
                                 "retrying failed",
                                 "out of memory"};
  static_assert(kMeanings.size() == HCCL_E_RESERVED);
  return static_cast<size_t>(code) < kMeanings.size() ? kMeanings[code] : "an unknown error";
}

// The answer can only be a count of leading features, and the fourth is not supported.
uint32_t HcclGetCommConfigCapability() { return HCCL_COMM_CONFIG_OP_EXPANSION_MODE; }

HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue configValue) {
  return guarded(__func__, [&] {
    check_key(config);
    if (configValue.value < 0 || configValue.value > 2)
      throw InputError("{} is not 0, 1 or 2", configValue.value);
    deterministic = configValue.value;
  });
}

HcclResult HcclGetConfig(HcclConfig config, HcclConfigValue* configValue) {
  return guarded(__func__, [&] {
    check_key(config);
    const int set = deterministic;
    not_null(configValue, "configValue")->value =
        set >= 0 ? set : comm::deterministic_from_environment();
  });
}

HcclResult HcclSetGlobalCommInfo(uint32_t /*masterIp*/, uint32_t /*masterPort*/,
                                 uint32_t /*totalRankSize*/, uint32_t /*nodeId*/,
                                 uint32_t /*localRankSize*/) {
  return HCCL_E_NOT_SUPPORT;
}
