#include <iostream>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"
#include "braid/experiment/bench_kernels.h"
#include "braid/experiment/bench_step.h"
#include "braid/kernels/threads.h"
#include "config_arguments.h"
#include "flags.h"

namespace braid::app {

namespace {

using Json = nlohmann::ordered_json;

void print_machine(int64_t threads) {
  fmt::print("{}, {}, threads: {}\n", Device().name(), kernels::simd_target(), threads);
}

void bench_kernels(Arguments arguments) {
  po::options_description options(
      "Times the mHC operators beside the machine's floor, and checks them");
  auto add = options.add_options();
  add("tokens", number(1024), "Tokens in one call.");
  add("hidden", number(3584), "Channels in each stream.");
  add("streams", number(4), "From 2 to 8.");
  add("dtype", po::value<std::string>()->default_value("bf16"), "f32 or bf16.");
  add("threads", number(kernels::thread_count()), "Compute threads.");
  add("milliseconds", number(1000), "The least time to spend on each operator.");
  const auto values = take_options(arguments, "bench kernels [OPTIONS]", options);
  if (!values) return;
  if (!arguments.empty())
    throw InputError("unknown argument {}; see 'braid bench kernels --help'", arguments[0]);
  const auto dtype = (*values)["dtype"].as<std::string>();
  if (dtype != "f32" && dtype != "bf16")
    throw InputError("--dtype {}: expected f32 or bf16", dtype);
  const experiment::MhcShape shape{
      within(*values, "tokens", 1, 1 << 24), within(*values, "hidden", 1, 1 << 24),
      static_cast<int>(within(*values, "streams", kernels::kMinStreams, kernels::kMaxStreams)),
      dtype == "f32" ? DType::F32 : DType::BF16};
  const auto threads = static_cast<int>(within(*values, "threads", 1, 1024));
  const double seconds = 1e-3 * static_cast<double>(within(*values, "milliseconds", 0, 3'600'000));

  const bool json = values->count("json") > 0;
  if (!json) {
    print_machine(threads);
    fmt::print("{} tokens, {} streams of {} channels, {}\n\n", shape.tokens, shape.streams,
               shape.hidden, dtype);
    fmt::print("{:18}{:>10}{:>10}{:>9}  {:12}{:>10}{:>14}\n", "op", "ms", "floor ms", "x floor",
               "bound by", "copy GB/s", "peak GFLOP/s");
  }
  experiment::bench_kernels(shape, threads, seconds, [&](const experiment::KernelTiming& t) {
    if (json) {
      std::cout << Json{{"op", t.op},
                        {"ms", 1e3 * t.seconds},
                        {"floor_ms", 1e3 * t.floor_seconds()},
                        {"bytes", t.work.bytes},
                        {"flops", t.work.flops},
                        {"copy_bytes_per_s", t.copy_bytes_per_s},
                        {"peak_flops_per_s", t.peak_flops_per_s}}
                << std::endl;
      return;
    }
    fmt::print("{:18}{:10.3f}{:10.3f}{:9.2f}  {:12}{:10.1f}{:14.1f}\n", t.op, 1e3 * t.seconds,
               1e3 * t.floor_seconds(), t.seconds / t.floor_seconds(),
               t.memory_seconds() > t.arithmetic_seconds() ? "memory" : "arithmetic",
               t.copy_bytes_per_s / 1e9, t.peak_flops_per_s / 1e9);
  });
}

void bench_step(Arguments arguments) {
  po::options_description options(
      "Times a step from random weights, on one rank, with each residual form, and its weight "
      "products alone. It writes no file");
  options.add_options()("rounds", number(9), "Steps to time of each.");
  const auto values =
      take_options(arguments, "bench step CONFIG [--section.key=value ...] [OPTIONS]", options);
  if (!values) return;
  const ConfigArguments given = parse_config_arguments(arguments);
  const train::Config config = train::resolve(train::read_settings(given.file), given.flags,
                                              {given.file, kernels::thread_count()});
  const auto timings =
      experiment::bench_step(config, static_cast<int>(within(*values, "rounds", 1, 1'000'000)));

  const bool json = values->count("json") > 0;
  if (!json) {
    print_machine(config.train.threads);
    fmt::print("\n{:14}{:>10}{:>9}{:>12}{:>19}\n", "", "ms", "x plain", "x products",
               "% of f32 FMA peak");
  }
  for (const experiment::StepTiming& t : timings) {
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

}  // namespace

int bench_command(const Arguments& arguments) {
  const std::string which = arguments.empty() ? "" : arguments[0];
  if (which == "comm") return bench_comm({arguments.begin() + 1, arguments.end()});
  if (is_later_rank()) return 0;
  if (which == "kernels" || which == "step") {
    (which == "kernels" ? bench_kernels : bench_step)({arguments.begin() + 1, arguments.end()});
  } else if (asks_for_help(arguments)) {
    fmt::print(
        "Usage: braid bench kernels [OPTIONS]\n       braid bench step CONFIG [OPTIONS]\n"
        "       mpirun -np N braid bench comm [OPTIONS]\n\nEach "
        "has its own --help.\n");
  } else {
    throw InputError("bench needs the word kernels, step or comm; see 'braid bench --help'");
  }
  return 0;
}

}  // namespace braid::app
