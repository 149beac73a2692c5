// A shell script stands in for Python. tests/interop/test_tokenize.py has the real other end.

#include "braid/hf/python_helper.h"

#include "../comm/variable.h"
#include "braid/base/file.h"
#include "support/checks.h"
#include "support/files.h"

namespace braid::test {
namespace {

class ScriptedPython {
 public:
  explicit ScriptedPython(const std::string& script)
      : path_(dir_.write("python", "#!/bin/sh\ncd \"${0%/*}\"\n" + script)),
        variable_("BRAID_PYTHON", path_) {
    fs::permissions(path_, fs::perms::owner_all);
  }

  std::string log() const { return read_file(dir_ / "log"); }

 private:
  TempDir dir_;
  fs::path path_;
  Variable variable_;
};

TEST(PythonHelper, AnswersFollowTheirRequests) {
  const ScriptedPython python(R"(
    test -f "$2" && echo "$3 $4" >log
    echo 'a banner'
    for reply in '"result": [1, 5]' '"error": "no template"' '"result": " \u00e9\n"'; do
      read -r request && printf '%s\n' "$request" >>log && printf '{%s}\n' "$reply"
    done)");
  hf::TextCodec codec("folder");
  EXPECT_THAT(codec.encode("a\n\"b\""), ElementsAre(1, 5));
  EXPECT_THAT(error_of([&] { codec.encode("\xff"); }), HasSubstr("not UTF-8"));
  EXPECT_THAT(error_of([&] { codec.encode_chat("user", "system"); }), HasSubstr("no template"));
  EXPECT_EQ(codec.decode_next(7), " é\n");
  EXPECT_EQ(python.log(), R"(codec folder
["encode","a\n\"b\""]
["encode_chat","user","system"]
["decode_next",7]
)");
}

TEST(PythonHelper, APythonThatEndsIsAnError) {
  const ScriptedPython python("exit 3");
  hf::TextCodec codec("folder");
  const std::string more_than_a_buffer(1 << 22, 'a');
  EXPECT_THAT(error_of<Error>([&] { codec.encode(more_than_a_buffer); }), HasSubstr("status 3"));
  EXPECT_THAT(error_of<Error>([] { hf::tokenize_files({"a"}, "b", "c"); }), HasSubstr("status 3"));
}

TEST(PythonHelper, AMissingPythonIsNamedWithWhatToInstall) {
  const Variable python("BRAID_PYTHON", "/no/python");
  EXPECT_THAT(error_of([] { hf::tokenize_files({"a"}, "b", "c"); }),
              AllOf(HasSubstr("/no/python"), HasSubstr("pip install transformers")));
}

}  // namespace
}  // namespace braid::test
