#pragma once

#include "braid/backend/backend.h"
#include "braid/device/host_device.h"

namespace braid::cpu {

class Backend final : public backend::Backend {
 public:
  Device& device() override { return device_; }
  const kernels::Kernels& kernels() const override;
  std::unique_ptr<Stream> make_compute_stream(int threads) override;
  Tuner& tuner() override { return tuner_; }

  std::string gpu_id() const override { return ""; }
  std::string nccl_obstacle() const override { return "NCCL connects only GPUs"; }
  std::unique_ptr<comm::Collectives> connect_nccl(const backend::NcclGroup& group) override;

 private:
  HostDevice device_;
  Tuner tuner_;
};

}  // namespace braid::cpu
