#include "braid/hf/python_helper.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>

#include "braid/base/error.h"

namespace braid::hf {
namespace {

/// The command line that runs the package, which lies at a fixed place relative to the program.
class PythonCommand {
 public:
  explicit PythonCommand(const std::vector<std::string>& arguments) {
    const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
    const std::filesystem::path script =
        (program.parent_path() / BRAID_TOKENIZE_DIR / "__main__.py").lexically_normal();
    if (!std::filesystem::exists(script))
      throw Error("{} is missing from this installation of Braid", script.string());
    const char* python = std::getenv("BRAID_PYTHON");
    words_ = {python != nullptr && *python != '\0' ? python : "python3", "-B", script.string()};
    words_.insert(words_.end(), arguments.begin(), arguments.end());
  }

  const std::string& python() const { return words_[0]; }

  std::vector<char*> argv() {
    std::vector<char*> pointers(words_.size() + 1);
    for (size_t i = 0; i < words_.size(); ++i) pointers[i] = words_[i].data();
    return pointers;
  }

  [[noreturn]] void fail(int error) const {
    throw InputError(
        "cannot run {}: {}; tokenizers need Python with transformers: run `python3 -m venv venv && "
        "venv/bin/pip install transformers jinja2 pyarrow`, and set BRAID_PYTHON to "
        "venv/bin/python",
        python(), std::strerror(error));
  }

 private:
  std::vector<std::string> words_;
};

}  // namespace

/// A child process that answers each line of JSON with another. Its standard input and output are
/// a socket, since writing to one need not raise SIGPIPE. It ends when that closes.
class PythonHelper {
 public:
  explicit PythonHelper(const std::vector<std::string>& arguments) : command_(arguments) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw Error("cannot make a socket for the tokenizer: {}", std::strerror(errno));
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    // Ctrl-C reaches the whole process group, but what it means is for the parent to decide.
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setsigmask(&attributes, &blocked);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    const int error = ::posix_spawnp(&child_, command_.python().c_str(), &actions, &attributes,
                                     command_.argv().data(), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    socket_ = ends[0];
    if (error == 0) return;
    ::close(socket_);
    command_.fail(error);
  }

  PythonHelper(const PythonHelper&) = delete;
  PythonHelper& operator=(const PythonHelper&) = delete;

  ~PythonHelper() {
    stop();
    ::close(socket_);
  }

  /// `request` is a method's name, followed by its arguments.
  nlohmann::json call(const nlohmann::json& request) {
    try {
      send_line(request.dump() + "\n");
    } catch (const nlohmann::json::type_error&) {
      throw InputError("the text is not UTF-8, so it cannot be tokenized");
    }
    return reply();
  }

  nlohmann::json reply() {
    for (;;) {
      // A wrapper around Python may print lines of its own.
      const auto answer = nlohmann::json::parse(receive_line(), nullptr, false);
      if (answer.contains("result")) return answer["result"];
      if (answer.contains("error")) throw InputError(answer["error"].get<std::string>());
    }
  }

 private:
  /// If the helper has ended, the next read finds out why.
  void send_line(std::string_view line) const {
    while (!line.empty()) {
      const ssize_t sent = ::send(socket_, line.data(), line.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) return;
      if (sent > 0) line.remove_prefix(sent);
    }
  }

  std::string receive_line() {
    std::array<char, 16384> block{};
    while (received_.find('\n') == std::string::npos) {
      const ssize_t count = ::recv(socket_, block.data(), block.size(), 0);
      if (count > 0) {
        received_.append(block.data(), count);
      } else if (count == 0 || errno != EINTR) {
        stop();
        throw Error("{}, which runs the tokenizer, ended with {} {}", command_.python(),
                    WIFSIGNALED(status_) ? "signal" : "status",
                    WIFSIGNALED(status_) ? WTERMSIG(status_) : WEXITSTATUS(status_));
      }
    }
    std::string line = received_.substr(0, received_.find('\n'));
    received_.erase(0, line.size() + 1);
    return line;
  }

  void stop() {
    if (child_ == 0) return;
    ::kill(child_, SIGKILL);
    while (::waitpid(child_, &status_, 0) < 0 && errno == EINTR) continue;
    child_ = 0;
  }

  PythonCommand command_;
  pid_t child_ = 0;
  int status_ = 0;
  int socket_ = -1;
  std::string received_;
};

TextCodec::TextCodec(const std::filesystem::path& tokenizer_folder)
    : helper_(std::make_unique<PythonHelper>(
          std::vector<std::string>{"codec", tokenizer_folder.string()})) {}
TextCodec::TextCodec(TextCodec&&) noexcept = default;
TextCodec& TextCodec::operator=(TextCodec&&) noexcept = default;
TextCodec::~TextCodec() = default;

std::vector<int32_t> TextCodec::encode(std::string_view text) {
  return helper_->call(nlohmann::json::array({"encode", text})).get<std::vector<int32_t>>();
}

std::vector<int32_t> TextCodec::encode_chat(std::string_view user_text,
                                            std::string_view system_text) {
  return helper_->call(nlohmann::json::array({"encode_chat", user_text, system_text}))
      .get<std::vector<int32_t>>();
}

std::string TextCodec::decode_next(int32_t id) {
  return helper_->call(nlohmann::json::array({"decode_next", id})).get<std::string>();
}

std::string TextCodec::finish() {
  return helper_->call(nlohmann::json::array({"finish"})).get<std::string>();
}

std::vector<int32_t> TextCodec::stop_tokens() {
  return helper_->call(nlohmann::json::array({"stop_tokens"})).get<std::vector<int32_t>>();
}

std::vector<std::vector<TokenizedFile>> tokenize_files(const std::vector<std::string>& inputs,
                                                       const std::filesystem::path& tokenizer,
                                                       const std::filesystem::path& output) {
  std::vector<std::string> words{"each", tokenizer.string(), output.string()};
  words.insert(words.end(), inputs.begin(), inputs.end());
  return PythonHelper(words).reply().get<std::vector<std::vector<TokenizedFile>>>();
}

void exec_tokenize(const TokenizeJob& job) {
  std::vector<std::string> words{"command", job.tokenizer, job.output,
                                 job.field, job.format,    std::to_string(job.workers)};
  words.insert(words.end(), job.inputs.begin(), job.inputs.end());
  PythonCommand command(words);
  ::execvp(command.python().c_str(), command.argv().data());
  command.fail(errno);
}

}  // namespace braid::hf
