#include "braid/comm/collectives/host_collectives.h"

#include <utility>

#include "braid/comm/collectives/parts.h"
#include "braid/device/pinned_buffer.h"

namespace braid::comm {
namespace {

class DirectCollectives final : public Collectives {
 public:
  explicit DirectCollectives(Communicator& communicator) : communicator_(communicator) {}

  Stream& stream() override { return communicator_.stream(); }
  int64_t sent_bytes() const override { return communicator_.sent_bytes(); }
  Crossing crossing() const override { return communicator_.crossing(); }

  void all_gather_v(Address part, Address whole, Parts parts, DType dtype) override {
    communicator_.all_gather_v(part, whole, parts, dtype);
  }
  void reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype) override {
    communicator_.reduce_scatter_v(whole, part, parts, dtype);
  }
  void all_reduce(Address input, Address output, int64_t count, DType dtype) override {
    communicator_.all_reduce(input, output, count, dtype);
  }
  void send_receive(std::span<const Message> messages) override {
    communicator_.send_receive(messages);
  }
  void all_to_all_v(Address input, Parts to, Address output, Parts from, DType dtype) override {
    communicator_.all_to_all_v(input, to, dtype, output, from, dtype);
  }
  void download(Address from, std::span<int32_t> to) override {
    move_bytes({pointer(from), to.size_bytes()}, std::as_writable_bytes(to));
  }

 private:
  Communicator& communicator_;
};

/// A host thread that drives a stream of the device, and waits for the device after each piece of
/// work. So the thread's events say when the device is done.
class StagingStream final : public Stream {
 public:
  StagingStream(HostStream& thread, Stream& copies) : thread_(thread), copies_(copies) {}

  void launch(std::function<void()> work) override {
    thread_.launch([&copies = copies_, work = std::move(work)] {
      work();
      copies.synchronize();
    });
  }
  void copy(Address from, Address to, int64_t bytes) override {
    launch([=, &copies = copies_] { copies.copy(from, to, bytes); });
  }
  void fill_bytes(Address to, int64_t bytes, uint8_t value) override {
    launch([=, &copies = copies_] { copies.fill_bytes(to, bytes, value); });
  }
  EventPtr record() override { return thread_.record(); }
  void wait(EventPtr event) override { thread_.wait(std::move(event)); }

 private:
  HostStream& thread_;
  Stream& copies_;
};

class StagedCollectives final : public Collectives {
 public:
  StagedCollectives(Communicator& communicator, Device& device)
      : communicator_(communicator),
        buffer_(device, "staging a collective"),
        copies_(device.make_stream()),
        stream_(communicator.stream(), *copies_) {}

  Stream& stream() override { return stream_; }
  int64_t sent_bytes() const override { return communicator_.sent_bytes(); }
  Crossing crossing() const override { return communicator_.crossing(); }

  void all_gather_v(Address part, Address whole, Parts parts, DType dtype) override {
    const Address staged = room_for(parts, dtype);
    const Range own = parts[communicator_.rank()];
    copies_->copy(part, staged + own.begin * size_of(dtype), own.size() * size_of(dtype));
    copies_->synchronize();
    communicator_.all_gather_v(staged + own.begin * size_of(dtype), staged, parts, dtype);
    copy_parts(staged, whole, parts, dtype);
  }

  void reduce_scatter_v(Address whole, Address part, Parts parts, DType dtype) override {
    const Address staged = room_for(parts, dtype);
    const Range own = parts[communicator_.rank()];
    copy_parts(whole, staged, parts, dtype);
    copies_->synchronize();
    communicator_.reduce_scatter_v(staged, staged + own.begin * size_of(dtype), parts, dtype);
    copies_->copy(staged + own.begin * size_of(dtype), part, own.size() * size_of(dtype));
  }

  void all_reduce(Address input, Address output, int64_t count, DType dtype) override {
    const Address staged = reserve(count * size_of(dtype));
    copies_->copy(input, staged, count * size_of(dtype));
    copies_->synchronize();
    communicator_.all_reduce(staged, staged, count, dtype);
    copies_->copy(staged, output, count * size_of(dtype));
  }

  void send_receive(std::span<const Message> messages) override {
    int64_t total = 0;
    for (const Message& message : messages) total += bytes_in(message);
    Address next = reserve(total);
    std::vector<Message> staged(messages.begin(), messages.end());
    for (Message& message : staged) {
      if (message.direction == Operation::Send)
        copies_->copy(message.address, next, bytes_in(message));
      message.address = std::exchange(next, next + bytes_in(message));
    }
    copies_->synchronize();
    communicator_.send_receive(staged);
    for (size_t i = 0; i < messages.size(); ++i) {
      if (messages[i].direction == Operation::Recv)
        copies_->copy(staged[i].address, messages[i].address, bytes_in(messages[i]));
    }
  }

  void all_to_all_v(Address input, Parts to, Address output, Parts from, DType dtype) override {
    const int64_t input_bytes = bytes_spanned(to, dtype);
    const Address sent = reserve(input_bytes + bytes_spanned(from, dtype));
    const Address received = sent + input_bytes;
    copy_parts(input, sent, to, dtype);
    copies_->synchronize();
    communicator_.all_to_all_v(sent, to, dtype, received, from, dtype);
    copy_parts(received, output, from, dtype);
  }

  void download(Address from, std::span<int32_t> to) override {
    const auto bytes = static_cast<int64_t>(to.size_bytes());
    const Address staged = reserve(bytes);
    copies_->copy(from, staged, bytes);
    copies_->synchronize();
    move_bytes(PinnedBuffer::on_host(staged, bytes), std::as_writable_bytes(to));
  }

 private:
  static int64_t bytes_in(const Message& message) { return message.count * size_of(message.dtype); }

  /// Returns the staging buffer, once the last collective's results have left it.
  Address reserve(int64_t bytes) {
    copies_->synchronize();
    return buffer_.reserve(bytes);
  }

  static int64_t bytes_spanned(Parts parts, DType dtype) {
    int64_t end = 0;
    for (const Range part : parts) end = std::max(end, part.end);
    return end * size_of(dtype);
  }

  Address room_for(Parts parts, DType dtype) { return reserve(bytes_spanned(parts, dtype)); }

  void copy_parts(Address from, Address to, Parts parts, DType dtype) {
    for (const Range part : parts) {
      const int64_t offset = part.begin * size_of(dtype);
      copies_->copy(from + offset, to + offset, part.size() * size_of(dtype));
    }
  }

  Communicator& communicator_;
  PinnedBuffer buffer_;
  std::unique_ptr<Stream> copies_;
  StagingStream stream_;
};

}  // namespace

std::unique_ptr<Collectives> direct_collectives(Communicator& communicator) {
  return std::make_unique<DirectCollectives>(communicator);
}

std::unique_ptr<Collectives> staged_collectives(Communicator& communicator, Device& device) {
  return std::make_unique<StagedCollectives>(communicator, device);
}

}  // namespace braid::comm
