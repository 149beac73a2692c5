#include "braid/bindings/hccl/arguments.h"

#include <set>

#include "braid/device/pointer.h"

namespace braid::hccl {

std::vector<int> read_ranks(const uint32_t* ranks, uint32_t count, uint32_t size) {
  if (count == 0 || count > size)
    throw InputError("{} ranks are listed; expected 1 to {}", count, size);
  std::set<uint32_t> seen;
  for (const uint32_t rank : std::span(not_null(ranks, "the list of ranks"), count)) {
    if (rank >= size) throw InputError("rank {} is listed, but there are only {}", rank, size);
    if (!seen.insert(rank).second) throw InputError("rank {} is listed twice", rank);
  }
  return {ranks, ranks + count};
}

DType dtype_of(HcclDataType type) {
  switch (type) {
    case HCCL_DATA_TYPE_INT8: return DType::I8;
    case HCCL_DATA_TYPE_INT16: return DType::I16;
    case HCCL_DATA_TYPE_INT32: return DType::I32;
    case HCCL_DATA_TYPE_FP16: return DType::F16;
    case HCCL_DATA_TYPE_FP32: return DType::F32;
    case HCCL_DATA_TYPE_INT64: return DType::I64;
    case HCCL_DATA_TYPE_UINT64: return DType::U64;
    case HCCL_DATA_TYPE_UINT8: return DType::U8;
    case HCCL_DATA_TYPE_UINT16: return DType::U16;
    case HCCL_DATA_TYPE_UINT32: return DType::U32;
    case HCCL_DATA_TYPE_FP64: return DType::F64;
    case HCCL_DATA_TYPE_BFP16: return DType::BF16;
    case HCCL_DATA_TYPE_INT128: return DType::I128;
    case HCCL_DATA_TYPE_HIF8: return DType::HiF8;
    case HCCL_DATA_TYPE_FP8E4M3: return DType::F8E4M3;
    case HCCL_DATA_TYPE_FP8E5M2: return DType::F8E5M2;
    case HCCL_DATA_TYPE_FP8E8M0: return DType::F8E8M0;
    default: throw HcclError(HCCL_E_NOT_SUPPORT, "{} is no data type", static_cast<int>(type));
  }
}

comm::Reduction reduction_of(HcclReduceOp op, DType dtype) {
  if (!comm::can_reduce(dtype)) {
    throw HcclError(HCCL_E_NOT_SUPPORT, "{} can be moved, but not reduced", name_of(dtype));
  }
  switch (op) {
    case HCCL_REDUCE_SUM: return comm::Reduction::Sum;
    case HCCL_REDUCE_PROD: return comm::Reduction::Product;
    case HCCL_REDUCE_MAX: return comm::Reduction::Max;
    case HCCL_REDUCE_MIN: return comm::Reduction::Min;
    default: throw HcclError(HCCL_E_NOT_SUPPORT, "{} is no reduction", static_cast<int>(op));
  }
}

int64_t count_of(uint64_t count) {
  constexpr uint64_t kMost = uint64_t{1} << 42U;
  if (count > kMost) throw InputError("{} elements are more than any buffer holds", count);
  return static_cast<int64_t>(count);
}

Address buffer(const void* pointer, bool used, const char* name) {
  return address_of(used ? not_null(pointer, name) : pointer);
}

int Caller::peer(uint32_t given, const char* name) const {
  if (given >= static_cast<uint32_t>(size)) {
    throw InputError("{} is {}, but the ranks are 0 to {}", name, given, size - 1);
  }
  return static_cast<int>(given);
}

int64_t Caller::count_for_each(uint64_t count) const {
  return count_of(count_of(count) * size) / size;
}

std::vector<Range> Caller::parts(const void* counts, const void* displacements) const {
  const auto* sizes = static_cast<const uint64_t*>(not_null(counts, "the array of counts"));
  const auto* begins =
      static_cast<const uint64_t*>(not_null(displacements, "the array of displacements"));
  std::vector<Range> result(size);
  for (int i = 0; i < size; ++i) {
    if (sizes[i] > 0) result[i] = Range{0, count_of(sizes[i])}.shifted(count_of(begins[i]));
  }
  return result;
}

std::vector<Range> Caller::packed_parts(const uint64_t* counts, int64_t stride) const {
  std::vector<Range> result(size);
  for (int i = 0; i < size; ++i) {
    result[i] =
        Range{0, count_of(counts[i * stride])}.shifted(i == 0 ? 0 : count_of(result[i - 1].end));
  }
  return result;
}

void Caller::check_own_count(comm::Parts parts, uint64_t count, const char* name) const {
  if (count_of(count) == parts[rank].size()) return;
  throw InputError("{} is {}, but the array of counts has {} for this rank, {}", name, count,
                   parts[rank].size(), rank);
}

comm::Message Caller::message(const HcclSendRecvItem& item) const {
  if (item.sendRecvType != HCCL_SEND && item.sendRecvType != HCCL_RECV) {
    throw InputError("sendRecvType is neither HCCL_SEND nor HCCL_RECV");
  }
  return {item.sendRecvType == HCCL_SEND ? comm::Operation::Send : comm::Operation::Recv,
          peer(item.remoteRank, "the other rank"), buffer(item.buf, item.count > 0, "the buffer"),
          count_of(item.count), dtype_of(item.dataType)};
}

bool has_elements(comm::Parts parts) {
  return std::any_of(parts.begin(), parts.end(), [](Range part) { return !part.empty(); });
}

}  // namespace braid::hccl
