#include "braid/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace braid {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("braid", std::make_shared<spdlog::sinks::stdout_sink_mt>());
    made.set_pattern("%H:%M:%S %v");
    return made;
  }();
  return instance;
}

}  // namespace

void log_info(std::string_view message) { logger().info(message); }
void log_warning(std::string_view message) { logger().warn("warning: {}", message); }

}  // namespace braid
