#include "braid/comm/collectives/host.h"

#include "braid/device/pointer.h"

namespace braid::comm {
namespace {

template <class Size>
std::vector<Range> end_to_end(const std::vector<Size>& sizes) {
  std::vector<Range> parts(sizes.size());
  for (int64_t i = 0, end = 0; i < std::ssize(sizes); end = parts[i++].end)
    parts[i] = {end, end + static_cast<int64_t>(sizes[i])};
  return parts;
}

}  // namespace

std::vector<std::string> all_gather(Communicator& communicator, const std::string& text) {
  std::vector<uint64_t> sizes(communicator.size());
  sizes[communicator.rank()] = text.size();
  const std::vector<Range> parts = end_to_end(all_reduce(communicator, sizes));
  std::string whole(parts.back().end, '\0');
  communicator.all_gather_v(address_of(text.data()), address_of(whole.data()), parts, DType::U8);
  std::vector<std::string> texts;
  texts.reserve(parts.size());
  for (const Range& part : parts) texts.push_back(whole.substr(part.begin, part.size()));
  return texts;
}

// The texts take the way of rank 0's part in a reduction, whose lane is the first of each level.
std::string concatenate_on_first(Communicator& communicator, std::string text) {
  const auto pass = [&](Operation direction, int peer, std::string& passed) {
    uint64_t size = passed.size();
    communicator.send_receive(
        std::array{Message{direction, peer, address_of(&size), 1, DType::U64}});
    passed.resize(size);
    communicator.send_receive(std::array{
        Message{direction, peer, address_of(passed.data()), std::ssize(passed), DType::U8}});
  };
  for (const Hierarchy::Level& level : communicator.hierarchy().levels()) {
    const Hierarchy::Join& join = level.joins.front();
    if (join.agent != communicator.rank()) {
      pass(Operation::Send, join.agent, text);
      return "";
    }
    for (const int source : join.sources) {
      std::string more;
      if (source != join.agent) pass(Operation::Recv, source, more);
      text += more;
    }
  }
  return text;
}

std::vector<std::byte> all_to_all(Communicator& communicator,
                                  std::vector<std::vector<std::byte>> to) {
  std::vector<std::byte> sent;
  std::vector<int64_t> sizes;
  for (std::vector<std::byte>& bytes : to) {
    sizes.push_back(std::ssize(bytes));
    sent.insert(sent.end(), bytes.begin(), bytes.end());
    bytes = std::vector<std::byte>();
  }
  std::vector<int64_t> coming(sizes.size());
  communicator.all_to_all(address_of(sizes.data()), address_of(coming.data()), 1, DType::I64);
  const std::vector<Range> from = end_to_end(coming);
  std::vector<std::byte> received(from.back().end);
  communicator.all_to_all_v(address_of(sent.data()), end_to_end(sizes), DType::U8,
                            address_of(received.data()), from, DType::U8);
  return received;
}

std::string broadcast(Communicator& communicator, const std::string& text) {
  std::string copy = text;
  copy.resize(all_reduce(communicator, {communicator.rank() == 0 ? text.size() : 0})[0]);
  communicator.broadcast(address_of(copy.data()), std::ssize(copy), DType::U8, 0);
  return copy;
}

std::vector<uint64_t> all_reduce(Communicator& communicator, std::vector<uint64_t> values,
                                 Reduction reduction) {
  const Address address = address_of(values.data());
  communicator.all_reduce(address, address, std::ssize(values), DType::U64, reduction);
  return values;
}

std::vector<double> sum_reals(Communicator& communicator, std::vector<double> values) {
  const Address address = address_of(values.data());
  communicator.all_reduce(address, address, std::ssize(values), DType::F64);
  return values;
}

void agree(Communicator& communicator, const std::function<void()>& work) {
  std::string report;  // The exit status as one byte, then the message.
  try {
    work();
  } catch (const std::exception& error) {
    report = static_cast<char>(exit_status(error)) + std::string(error.what());
  }
  if (all_reduce(communicator, {report.size()})[0] == 0) return;
  for (const std::string& text : all_gather(communicator, report)) {
    if (!text.empty()) throw SharedError(text.substr(1), text[0]);
  }
}

void on_first_rank(Communicator& communicator, const std::function<void()>& work) {
  agree(communicator, [&] {
    if (communicator.rank() == 0) work();
  });
}

std::string from_first_rank(Communicator& communicator, const std::function<std::string()>& look) {
  std::string text;
  on_first_rank(communicator, [&] { text = look(); });
  return broadcast(communicator, text);
}

}  // namespace braid::comm
