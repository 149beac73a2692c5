#include <iostream>
#include <nlohmann/json.hpp>

#include "braid/backend/cpu/threads.h"
#include "braid/base/error.h"
#include "braid/device/host_device.h"
#include "braid/tools/bench/attention.h"
#include "braid/tools/bench/fusion.h"
#include "braid/tools/bench/kernels.h"
#include "braid/tools/bench/step.h"
#include "braid/train/self_check.h"
#include "config_arguments.h"
#include "flags.h"

namespace braid::app {
namespace {

using Json = nlohmann::ordered_json;

void print_machine(int64_t threads) {
  fmt::print("{}, {}, threads: {}\n", HostDevice().name(), cpu::simd_target(), threads);
}

void print_device(backend::Backend& backend, const kernels::Target& target) {
  target.is_host ? print_machine(target.threads) : fmt::print("{}\n", backend.device().name());
}

/// The flags that the benchmarks of kernels share.
struct KernelBenchFlags {
  int64_t tokens, channels;
  DType dtype;
  int threads;
  double seconds;
  po::variables_map values;
};

std::optional<KernelBenchFlags> read_bench_flags(Arguments arguments, const std::string& command,
                                                 po::options_description options, int64_t tokens,
                                                 int64_t channels, const char* dtype) {
  auto add = options.add_options();
  add("tokens", number(tokens), "Tokens in one call.");
  add("hidden", number(channels), "Channels.");
  add("dtype", text()->default_value(dtype), "f32 or bf16.");
  add("threads", number(cpu::thread_count()), "Compute threads.");
  add("milliseconds", number(1000), "The least time to spend on each operator.");
  const auto values = take_options(arguments, command + " [OPTIONS]", options);
  if (!values) return std::nullopt;
  if (!arguments.empty())
    throw InputError("unknown argument {}; see 'braid {} --help'", arguments[0], command);
  const std::string type = text_of(*values, "dtype");
  if (type != "f32" && type != "bf16") throw InputError("--dtype {}: expected f32 or bf16", type);
  return KernelBenchFlags{within(*values, "tokens", 1, 1 << 24),
                          within(*values, "hidden", 1, 1 << 24),
                          type == "f32" ? DType::F32 : DType::BF16,
                          static_cast<int>(within(*values, "threads", 1, 1024)),
                          1e-3 * static_cast<double>(within(*values, "milliseconds", 0, 3'600'000)),
                          *values};
}

void bench_fusion(const Arguments& arguments) {
  const auto flags = read_bench_flags(
      arguments, "bench fusion",
      po::options_description(
          "Times SwiGLU in primitives, fused and not, beside a hand-written kernel"),
      2048, 1408, "f32");
  if (!flags) return;
  const auto timings = bench::bench_fusion(flags->tokens, flags->channels, flags->dtype,
                                           flags->threads, 2 * flags->seconds);
  const bool json = flags->values.count("json") > 0;
  if (!json) {
    print_machine(flags->threads);
    fmt::print("\n{:18}{:>10}{:>12}{:>12}{:>11}{:>18}\n", "op", "fused ms", "by hand ms",
               "unfused ms", "x by hand", "gain from fusing");
  }
  for (const auto& [op, t] :
       {std::pair("swiglu", timings[0]), std::pair("swiglu_backward", timings[1])}) {
    if (json) {
      std::cout << Json{{"op", op},
                        {"ms", 1e3 * t.fused},
                        {"by_hand_ms", 1e3 * t.by_hand},
                        {"unfused_ms", 1e3 * t.unfused}}
                << '\n';
      continue;
    }
    fmt::print("{:18}{:10.3f}{:12.3f}{:12.3f}{:11.2f}{:18.2f}\n", op, 1e3 * t.fused,
               1e3 * t.by_hand, 1e3 * t.unfused, t.fused / t.by_hand, t.unfused / t.fused);
  }
}

void bench_kernels(const Arguments& arguments) {
  po::options_description options(
      "Times the mHC operators beside the machine's floor, and checks them");
  options.add_options()("streams", number(4), "From 2 to 8.")(
      "boundary", "Time only a whole boundary of mhc: post, pre and the norm in one.");
  add_device_flag(options);
  const auto flags = read_bench_flags(arguments, "bench kernels", options, 1024, 3584, "bf16");
  if (!flags) return;
  const auto& [tokens, channels, dtype, threads, seconds, values] = *flags;
  const bench::MhcShape shape{
      tokens, channels,
      static_cast<int>(within(values, "streams", kernels::kMinStreams, kernels::kMaxStreams)),
      dtype};
  const bool json = values.count("json") > 0;
  const backend::DeviceKind device = device_of(values);
  const std::unique_ptr<backend::Backend> opened = backend::open(device);
  const kernels::Target target = backend::target_of(device, dtype, threads);
  if (!json) {
    print_device(*opened, target);
    fmt::print("{} tokens, {} streams of {} channels, {}\n\n", shape.tokens, shape.streams,
               shape.hidden, name_of(dtype));
    fmt::print("{:18}{:>10}{:>10}{:>9}  {:12}{:>10}{:>14}\n", "op", "ms", "floor ms", "x floor",
               "bound by", "copy GB/s", "peak GFLOP/s");
  }
  using enum bench::MhcOperator;
  const bench::MhcOperators operators =
      values.count("boundary") > 0
          ? bench::MhcOperators{{"boundary", Fused}}
          : bench::MhcOperators{{"pre", Pre}, {"post", Post}, {"shifted", Shifted}};
  bench::bench_kernels(
      operators, shape, *opened, target, seconds, [&](const bench::KernelTiming& t) {
        if (json) {
          std::cout << Json{{"op", t.op},
                            {"ms", 1e3 * t.seconds},
                            {"floor_ms", 1e3 * t.floor_seconds()},
                            {"bytes", t.work.bytes},
                            {"flops", t.work.flops},
                            {"copy_bytes_per_s", t.copy_bytes_per_s},
                            {"peak_flops_per_s", t.peak_flops_per_s}}
                    << '\n'
                    << std::flush;
          return;
        }
        fmt::print("{:18}{:10.3f}{:10.3f}{:9.2f}  {:12}{:10.1f}{:14.1f}\n", t.op, 1e3 * t.seconds,
                   1e3 * t.floor_seconds(), t.seconds / t.floor_seconds(),
                   t.memory_seconds() > t.arithmetic_seconds() ? "memory" : "arithmetic",
                   t.copy_bytes_per_s / 1e9, t.peak_flops_per_s / 1e9);
      });
}

void bench_attention(const Arguments& arguments) {
  po::options_description options(
      "Times attention within documents and within a window, beside causal attention");
  auto add = options.add_options();
  add("seq-len", number(2048), "Tokens in a sequence.");
  add("documents", number(8), "Documents in a sequence. The window is as long as one.");
  add("heads", number(9), "Query heads.");
  add("kv-heads", number(3), "Key-value heads.");
  add_device_flag(options);
  const auto flags = read_bench_flags(arguments, "bench attention", options, 4096, 576, "f32");
  if (!flags) return;
  const auto& [tokens, channels, dtype, threads, seconds, values] = *flags;
  const auto divisor_of = [&given = values](const char* name, const char* whole, int64_t size) {
    const int64_t divisor = within(given, name, 1, 1 << 24);
    if (size % divisor != 0)
      throw InputError("--{} {}: expected a divisor of --{} {}", name, divisor, whole, size);
    return divisor;
  };
  const int64_t seq_len = divisor_of("seq-len", "tokens", tokens);
  const int64_t heads = divisor_of("heads", "hidden", channels);
  const bench::AttentionSizes sizes{
      .sequences = tokens / seq_len,
      .seq_len = seq_len,
      .heads = heads,
      .kv_heads = divisor_of("kv-heads", "heads", heads),
      .head_dim = channels / heads,
      .document_len = ceil_div(seq_len, within(values, "documents", 1, seq_len)),
      .dtype = dtype};
  const backend::DeviceKind device = device_of(values);
  const std::unique_ptr<backend::Backend> opened = backend::open(device);
  const kernels::Target target = backend::target_of(device, dtype, threads);
  opened->tuner().set_timing(true);
  const auto timings = bench::bench_attention(sizes, *opened, target, 4 * seconds);

  const bool json = values.count("json") > 0;
  if (!json) {
    print_device(*opened, target);
    fmt::print("{} x {} tokens, {} and {} heads of {}, documents of {}, {}\n\n", sizes.sequences,
               seq_len, heads, sizes.kv_heads, sizes.head_dim, sizes.document_len, name_of(dtype));
    fmt::print("{:20}{:>12}{:>13}{:>10}\n", "mask", "forward ms", "backward ms", "x causal");
  }
  for (const bench::AttentionTiming& t : timings) {
    if (json) {
      std::cout << Json{{"mask", t.mask},
                        {"forward_ms", 1e3 * t.forward_seconds},
                        {"backward_ms", 1e3 * t.backward_seconds}}
                << '\n';
      continue;
    }
    fmt::print("{:20}{:12.3f}{:13.3f}{:10.3f}\n", t.mask, 1e3 * t.forward_seconds,
               1e3 * t.backward_seconds, t.seconds() / timings.front().seconds());
  }
}

Config config_of(const Arguments& arguments) {
  const ConfigArguments given = parse_config_arguments(arguments);
  return config::resolve(config::read_settings(given.file), given.flags,
                         {given.file, cpu::thread_count()});
}

void bench_step(Arguments arguments) {
  po::options_description options(
      "Times a step from random weights, on one rank, with each residual form, and its weight "
      "matmuls alone. It writes no file");
  options.add_options()("rounds", number(9), "Steps to time of each.")(
      "only", text()->default_value(""),
      "The one residual form to time beside plain, to save memory.");
  const auto values =
      take_options(arguments, "bench step CONFIG [--section.key=value ...] [OPTIONS]", options);
  if (!values) return;
  const Config config = config_of(arguments);
  const std::unique_ptr<backend::Backend> opened = train::open_checked_device(config);
  const auto timings =
      bench::bench_step(config, *opened, static_cast<int>(within(*values, "rounds", 1, 1'000'000)),
                        text_of(*values, "only"));

  const bool json = values->count("json") > 0;
  if (!json) {
    print_device(*opened, config.target());
    fmt::print("\n{:14}{:>10}{:>9}{:>12}{:>19}\n", "", "ms", "x plain", "x products",
               config.uses_gpus() ? "% of matmul peak" : "% of f32 FMA peak");
  }
  for (const bench::StepTiming& t : timings) {
    const double share = t.flops / t.seconds / t.peak_flops_per_s;
    if (json) {
      std::cout << Json{{"what", t.what},
                        {"ms", 1e3 * t.seconds},
                        {"flops", t.flops},
                        {"share_of_peak", share}}
                << '\n';
      continue;
    }
    fmt::print("{:14}{:10.1f}{:9.3f}{:12.3f}{:19.1f}\n", t.what, 1e3 * t.seconds,
               t.seconds / timings.front().seconds, t.seconds / timings.back().seconds,
               100 * share);
  }
}

void bench_tuning(Arguments arguments) {
  po::options_description options(
      "Times every candidate tiling and cuBLASLt algorithm for a step's shapes, on one GPU, as a "
      "job does when it starts. It writes no file");
  const auto values =
      take_options(arguments, "bench tuning CONFIG [--section.key=value ...] [OPTIONS]", options);
  if (!values) return;
  const Config config = config_of(arguments);
  if (!config.uses_gpus())
    throw InputError("only a GPU's kernels are tuned, so bench tuning needs --train.device=cuda");
  const std::unique_ptr<backend::Backend> opened = train::open_checked_device(config);
  const bool json = values->count("json") > 0;
  if (!json) fmt::print("{}\n", opened->tuner().machine());
  for (const Tuner::Timing& t : bench::bench_tuning(config, *opened)) {
    if (json) {
      Json ms;
      for (size_t i = 0; i < t.names.size(); ++i) ms[t.names[i]] = 1e3 * t.seconds[i];
      std::cout << Json{{"problem", t.problem}, {"chosen", t.names[t.chosen]}, {"ms", ms}} << '\n';
      continue;
    }
    fmt::print("\n{}\n", t.problem);
    for (size_t i = 0; i < t.names.size(); ++i) {
      fmt::print("  {:36}{:10.3f} ms{:7.2f} x default{}\n", t.names[i], 1e3 * t.seconds[i],
                 t.seconds[i] / t.seconds[0], i == t.chosen ? ", chosen" : "");
    }
  }
}

}  // namespace

int bench_command(const Arguments& arguments) {
  const std::string which = arguments.empty() ? "" : arguments[0];
  const Arguments rest(arguments.begin() + (arguments.empty() ? 0 : 1), arguments.end());
  if (which == "comm") return bench_comm(rest);
  if (is_later_rank()) return 0;
  if (which == "kernels") {
    bench_kernels(rest);
  } else if (which == "attention") {
    bench_attention(rest);
  } else if (which == "fusion") {
    bench_fusion(rest);
  } else if (which == "step") {
    bench_step(rest);
  } else if (which == "tuning") {
    bench_tuning(rest);
  } else if (asks_for_help(arguments)) {
    fmt::print(
        "Usage: braid bench kernels [OPTIONS]\n"
        "       braid bench attention [OPTIONS]\n"
        "       braid bench fusion [OPTIONS]\n"
        "       braid bench step CONFIG [OPTIONS]\n"
        "       braid bench tuning CONFIG [OPTIONS]\n"
        "       mpirun -np N braid bench comm [OPTIONS]\n\nEach "
        "has its own --help.\n");
  } else {
    throw InputError(
        "bench needs the word attention, kernels, fusion, step, tuning or comm; see 'braid bench "
        "--help'");
  }
  return 0;
}

}  // namespace braid::app
