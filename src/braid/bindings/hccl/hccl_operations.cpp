// HCCL's operations. Each checks its arguments at once, and queues the rest.

#include <hccl/hccl.h>

#include "braid/bindings/hccl/arguments.h"
#include "braid/bindings/hccl/grouped_calls.h"
#include "braid/comm/collectives/parts.h"

using namespace braid;
using namespace braid::hccl;
using comm::Communicator;

namespace {

constexpr const char* kNotInPlace =
    "it would receive over what it sends, but an all-to-all cannot work in place";

/// `prepare` takes the Caller, and returns a collective, or some sends and receives.
template <class Prepare>
HcclResult submit(const char* function, HcclComm comm, aclrtStream stream, const Prepare& prepare) {
  return guarded(function, [&] {
    const std::shared_ptr<HcclCommunicator> communicator = communicator_of(comm);
    GroupedCalls::of_thread().add(communicator, stream,
                                  prepare(Caller{communicator->rank(), communicator->size()}));
  });
}

/// A method of the communicator, with copies of its arguments.
template <class Method, class... Arguments>
HcclCommunicator::Operation later(Method method, const Arguments&... arguments) {
  return [=](Communicator& communicator) { (communicator.*method)(arguments...); };
}

HcclCommunicator::Operation all_to_all_v(const void* input, const std::vector<Range>& to,
                                         HcclDataType input_type, const void* output,
                                         const std::vector<Range>& from, HcclDataType output_type) {
  const Address in = buffer(input, has_elements(to), "sendBuf");
  const Address out = buffer(output, has_elements(from), "recvBuf");
  for (const Range part : in == out ? to : std::vector<Range>{}) {
    if (comm::overlaps_any(comm::bytes_at(in, part, dtype_of(input_type)), out, from,
                           dtype_of(output_type))) {
      throw InputError(kNotInPlace);
    }
  }
  return later(&Communicator::all_to_all_v, in, to, dtype_of(input_type), out, from,
               dtype_of(output_type));
}

HcclResult send_alone(const char* function, const HcclSendRecvItem& item, HcclComm comm,
                      aclrtStream stream) {
  return submit(function, comm, stream, [&](Caller caller) {
    const comm::Message message = caller.message(item);
    if (message.peer == caller.rank && !GroupedCalls::of_thread().is_open())
      throw InputError("only a batch or a group can send from a rank to itself");
    return std::vector{message};
  });
}

}  // namespace

HcclResult HcclAllReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType dataType,
                         HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller) {
    const DType dtype = dtype_of(dataType);
    return later(&Communicator::all_reduce, buffer(sendBuf, count > 0, "sendBuf"),
                 buffer(recvBuf, count > 0, "recvBuf"), count_of(count), dtype,
                 reduction_of(op, dtype));
  });
}

HcclResult HcclReduce(void* sendBuf, void* recvBuf, uint64_t count, HcclDataType dataType,
                      HcclReduceOp op, uint32_t root, HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    const DType dtype = dtype_of(dataType);
    const int to = caller.peer(root, "root");
    return later(&Communicator::reduce, buffer(sendBuf, count > 0, "sendBuf"),
                 buffer(recvBuf, count > 0 && to == caller.rank, "recvBuf"), count_of(count), dtype,
                 reduction_of(op, dtype), to);
  });
}

HcclResult HcclBroadcast(void* buf, uint64_t count, HcclDataType dataType, uint32_t root,
                         HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    return later(&Communicator::broadcast, buffer(buf, count > 0, "buf"), count_of(count),
                 dtype_of(dataType), caller.peer(root, "root"));
  });
}

HcclResult HcclScatter(void* sendBuf, void* recvBuf, uint64_t recvCount, HcclDataType dataType,
                       uint32_t root, HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    const int from = caller.peer(root, "root");
    return later(&Communicator::scatter,
                 buffer(sendBuf, recvCount > 0 && from == caller.rank, "sendBuf"),
                 buffer(recvBuf, recvCount > 0, "recvBuf"), caller.count_for_each(recvCount),
                 dtype_of(dataType), from);
  });
}

HcclResult HcclAllGather(void* sendBuf, void* recvBuf, uint64_t sendCount, HcclDataType dataType,
                         HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    return later(&Communicator::all_gather, buffer(sendBuf, sendCount > 0, "sendBuf"),
                 buffer(recvBuf, sendCount > 0, "recvBuf"), caller.count_for_each(sendCount),
                 dtype_of(dataType));
  });
}

HcclResult HcclAllGatherV(void* sendBuf, uint64_t sendCount, void* recvBuf, const void* recvCounts,
                          const void* recvDispls, HcclDataType dataType, HcclComm comm,
                          aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    const std::vector<Range> parts = caller.parts(recvCounts, recvDispls);
    caller.check_own_count(parts, sendCount, "sendCount");
    return later(&Communicator::all_gather_v, buffer(sendBuf, sendCount > 0, "sendBuf"),
                 buffer(recvBuf, has_elements(parts), "recvBuf"), parts, dtype_of(dataType));
  });
}

HcclResult HcclReduceScatter(void* sendBuf, void* recvBuf, uint64_t recvCount,
                             HcclDataType dataType, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    const DType dtype = dtype_of(dataType);
    return later(&Communicator::reduce_scatter, buffer(sendBuf, recvCount > 0, "sendBuf"),
                 buffer(recvBuf, recvCount > 0, "recvBuf"), caller.count_for_each(recvCount), dtype,
                 reduction_of(op, dtype));
  });
}

HcclResult HcclReduceScatterV(void* sendBuf, const void* sendCounts, const void* sendDispls,
                              void* recvBuf, uint64_t recvCount, HcclDataType dataType,
                              HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    const DType dtype = dtype_of(dataType);
    const std::vector<Range> parts = caller.parts(sendCounts, sendDispls);
    caller.check_own_count(parts, recvCount, "recvCount");
    return later(&Communicator::reduce_scatter_v, buffer(sendBuf, has_elements(parts), "sendBuf"),
                 buffer(recvBuf, recvCount > 0, "recvBuf"), parts, dtype, reduction_of(op, dtype));
  });
}

HcclResult HcclAlltoAll(const void* sendBuf, uint64_t sendCount, HcclDataType sendType,
                        const void* recvBuf, uint64_t recvCount, HcclDataType recvType,
                        HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    if (sendCount != recvCount || dtype_of(sendType) != dtype_of(recvType)) {
      throw InputError("it sends {} {} elements to each rank, but receives {} {}", sendCount,
                       name_of(dtype_of(sendType)), recvCount, name_of(dtype_of(recvType)));
    }
    if (sendCount > 0 && not_null(sendBuf, "sendBuf") == recvBuf) throw InputError(kNotInPlace);
    return later(&Communicator::all_to_all, buffer(sendBuf, sendCount > 0, "sendBuf"),
                 buffer(recvBuf, sendCount > 0, "recvBuf"), caller.count_for_each(sendCount),
                 dtype_of(sendType));
  });
}

HcclResult HcclAlltoAllV(const void* sendBuf, const void* sendCounts, const void* sdispls,
                         HcclDataType sendType, const void* recvBuf, const void* recvCounts,
                         const void* rdispls, HcclDataType recvType, HcclComm comm,
                         aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    return all_to_all_v(sendBuf, caller.parts(sendCounts, sdispls), sendType, recvBuf,
                        caller.parts(recvCounts, rdispls), recvType);
  });
}

HcclResult HcclAlltoAllVC(const void* sendBuf, const void* sendCountMatrix, HcclDataType sendType,
                          const void* recvBuf, HcclDataType recvType, HcclComm comm,
                          aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    const auto* matrix = static_cast<const uint64_t*>(not_null(sendCountMatrix, "sendCountMatrix"));
    return all_to_all_v(
        sendBuf, caller.packed_parts(matrix + int64_t{caller.rank} * caller.size, 1), sendType,
        recvBuf, caller.packed_parts(matrix + caller.rank, caller.size), recvType);
  });
}

HcclResult HcclSend(void* sendBuf, uint64_t count, HcclDataType dataType, uint32_t destRank,
                    HcclComm comm, aclrtStream stream) {
  return send_alone(__func__, {HCCL_SEND, sendBuf, count, dataType, destRank}, comm, stream);
}

HcclResult HcclRecv(void* recvBuf, uint64_t count, HcclDataType dataType, uint32_t srcRank,
                    HcclComm comm, aclrtStream stream) {
  return send_alone(__func__, {HCCL_RECV, recvBuf, count, dataType, srcRank}, comm, stream);
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* sendRecvInfo, uint32_t itemNum, HcclComm comm,
                             aclrtStream stream) {
  return submit(__func__, comm, stream, [&](Caller caller) {
    std::vector<comm::Message> messages(itemNum);
    for (uint32_t i = 0; i < itemNum; ++i)
      messages[i] = caller.message(not_null(sendRecvInfo, "sendRecvInfo")[i]);
    return messages;
  });
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream) {
  return submit(__func__, comm, stream, [](Caller) { return later(&Communicator::barrier); });
}

HcclResult HcclGroupStart() {
  return guarded(__func__, [] { GroupedCalls::of_thread().start(); });
}

HcclResult HcclGroupEnd() {
  return guarded(__func__, [] { GroupedCalls::of_thread().end(); });
}

HcclResult HcclGroupStatusGet(bool* isGroupEnabled) {
  return guarded(__func__, [&] {
    *not_null(isGroupEnabled, "isGroupEnabled") = GroupedCalls::of_thread().is_open();
  });
}
