#include <numeric>

#include "braid/data/dataset.h"
#include "braid/data/token_files.h"
#include "support/checks.h"
#include "support/files.h"

namespace braid::test {
namespace {

using data::Format;
using namespace std::string_literals;

std::vector<int32_t> read(data::Corpus& corpus, Range range) {
  std::vector<int32_t> tokens(range.size());
  corpus.read(range.begin, tokens);
  return tokens;
}

std::vector<fs::path> paths_of(const std::vector<std::string>& entries,
                               const fs::path& output = {}) {
  std::vector<fs::path> paths;
  for (const data::FoundFile& file : data::find_files(entries, output))
    paths.emplace_back(file.path);
  return paths;
}

std::shared_ptr<data::Corpus> corpus_of(const std::vector<fs::path>& paths, Format format,
                                        int64_t vocab) {
  std::vector<data::TokenFile> files;
  files.reserve(paths.size());
  for (const fs::path& path : paths) files.push_back(data::open_token_file({path}, format));
  return data::join_files(files, {vocab});
}

TEST(FindFiles, TakesFilesFoldersAndGlobsInAFixedOrder) {
  const TempDir dir;
  for (const char* name : {"d[1]/b.txt", "d[1]/a/z.txt", "d[1]/B.md", "d[1]/.git/x", "last"})
    dir.write(name, "x");
  EXPECT_THAT(
      paths_of({dir / "last", dir / "d[1]"}),
      ElementsAre(dir / "last", dir / "d[1]/B.md", dir / "d[1]/a/z.txt", dir / "d[1]/b.txt"));
  EXPECT_THAT(paths_of({dir / "d[1]/*.txt"}), ElementsAre(dir / "d[1]/b.txt"));
  EXPECT_THAT(paths_of({dir / "d*/*/z.txt", dir / "d\\[1]/[A-C].md"}),
              ElementsAre(dir / "d[1]/a/z.txt", dir / "d[1]/B.md"));
  EXPECT_THAT(error_of([&] { paths_of({dir / "d[1]/*/x"}); }), HasSubstr("matches no file"));
}

TEST(FindFiles, LeavesOutTheRunsFolderAndLinksThatLoop) {
  const TempDir dir;
  dir.write("a.txt", "x");
  dir.write("runs/mine/config.ini", "x");
  fs::create_directory_symlink(dir.path(), dir / "runs/up");
  EXPECT_THAT(paths_of({dir.path()}, dir / "runs/mine"), ElementsAre(dir / "a.txt"));
}

TEST(FindFiles, NamesWhatIsMissing) {
  const TempDir dir;
  fs::create_directory(dir / "empty");
  EXPECT_THAT(error_of([&] { paths_of({dir / "nope"}); }), HasSubstr("nope does not exist"));
  EXPECT_THAT(error_of([&] { paths_of({dir / "*.txt"}); }), HasSubstr("matches no file"));
  EXPECT_THAT(error_of([&] { paths_of({dir / "empty"}); }), HasSubstr("holds no files"));
  EXPECT_THAT(error_of([&] { paths_of({"/dev/null"}); }), HasSubstr("neither a regular file"));
}

TEST(Corpus, JoinsFilesOfAnyWidth) {
  const TempDir dir;
  const auto corpus =
      corpus_of({dir.write("a.u16", "a\0\xFF\0"s), dir.write("b.u16", "\x01\x02\x03\x00"s),
                 dir.write("c.u32", "\x00\x00\x01\x00"s)},
                Format::Auto, 70000);
  EXPECT_EQ(corpus->size(), 5);
  EXPECT_THAT(read(*corpus, {0, 5}), ElementsAre('a', 255, 513, 3, 65536));
  EXPECT_THAT(read(*corpus, {3, 5}), ElementsAre(3, 65536));
}

TEST(Corpus, RefusesWhatItCannotBeSureOf) {
  const TempDir dir;
  const auto open = [&](const char* name, const std::string& bytes, Format format) {
    return error_of([&] { corpus_of({dir.write(name, bytes)}, format, 256); });
  };
  EXPECT_THAT(open("tokens.bin", "abcd", Format::Auto), HasSubstr("set data.format"));
  EXPECT_THAT(open("tokens", "a\0b\0"s, Format::Auto), HasSubstr("set data.format"));
  EXPECT_THAT(open("odd", "abc", Format::U16), HasSubstr("no whole number of 2-byte tokens"));
  EXPECT_THAT(
      error_of([&] {
        corpus_of({dir.write("a.u16", "ab"), dir.write("meta.json", "{}")}, Format::Auto, 70000);
      }),
      HasSubstr("one is text and one holds tokens"));
}

TEST(Corpus, NamesATokenOutsideTheVocabulary) {
  const TempDir dir;
  const auto corpus =
      corpus_of({dir.write("a", "\x01\0\0\0"s), dir.write("b", "\x02\0\0\0\xFF\xFF\xFF\xFF"s)},
                Format::U32, 10);
  EXPECT_THAT(error_of([&] {
                read(*corpus, {0, 3});
              }),
              HasSubstr("/b: token 4294967295 at offset 1 (byte 4)"));
}

TEST(Corpus, NamesAFileThatShrinksWhileItIsOpen) {
  const TempDir dir;
  const auto corpus = corpus_of({dir.write("a", "hello world")}, Format::Text, 256);
  read(*corpus, {0, 11});
  fs::resize_file(dir / "a", 5);
  EXPECT_THAT(error_of([&] { read(*corpus, {0, 11}); }), HasSubstr("/a has shrunk"));
}

TEST(Corpus, FingerprintFollowsTheTokensAlone) {
  const TempDir dir;
  const auto of = [&](const std::vector<fs::path>& files) {
    return data::fingerprint(*corpus_of(files, Format::Text, 256));
  };
  const uint64_t whole = of({dir.write("a", "hello world")});
  EXPECT_EQ(of({dir.write("b", "hello"), dir.write("c", " world")}), whole);
  EXPECT_NE(of({dir.write("d", "hello worle")}), whole);
  std::vector<fs::path> shards(500, dir.write("e", std::string(10'000, 'e')));
  const uint64_t before = of(shards);
  shards[101] = dir.write("f", std::string(10'000, 'f'));
  EXPECT_NE(of(shards), before);
}

class Counting : public testing::Test {
 protected:
  /// Token i is i.
  std::shared_ptr<data::Corpus> corpus(int size) {
    std::string bytes(size, 0);
    std::iota(bytes.begin(), bytes.end(), 0);
    return corpus_of({dir_.write("tokens", bytes)}, Format::Text, 256);
  }

 private:
  TempDir dir_;
};

TEST_F(Counting, WindowsComeInOrderAndWrap) {
  const data::Dataset windows(corpus(10), {1, 9}, {3});
  data::Batch batch;
  windows.read({1, 3}, batch);
  EXPECT_EQ(windows.count(), 2);
  EXPECT_THAT(batch.tokens, ElementsAre(4, 5, 6, 1, 2, 3));
  EXPECT_THAT(batch.targets, ElementsAre(5, 6, 7, 2, 3, 4));
}

TEST_F(Counting, EachEpochHasEveryWindowInANewOrder) {
  const auto tokens = corpus(101);
  const auto epoch = [&](std::optional<uint64_t> key, int64_t index) {
    data::Batch batch;
    data::Dataset(tokens, {0, 101}, {.seq_len = 2, .shuffle_key = key})
        .read({50 * index, 50 * index + 50}, batch);
    return batch.tokens;
  };
  EXPECT_THAT(epoch(1, 1), testing::UnorderedElementsAreArray(epoch(std::nullopt, 0)));
  EXPECT_NE(epoch(1, 0), epoch(1, 1));
  EXPECT_NE(epoch(1, 0), epoch(2, 0));
}

TEST_F(Counting, ASampleIsTheFirstWindowsOrIsSpreadEvenly) {
  data::Dataset windows(corpus(11), {0, 11}, {1});
  const auto sampled = [&](int64_t count) {
    data::Batch batch;
    const data::Dataset sample = windows.sample(count);
    sample.read({0, sample.count()}, batch);
    return batch.tokens;
  };
  EXPECT_THAT(sampled(3), ElementsAre(0, 1, 2));
  windows.spread_samples();
  EXPECT_THAT(sampled(3), ElementsAre(1, 5, 8));
  EXPECT_THAT(sampled(99), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
}

TEST_F(Counting, TooFewTokensAreRefused) {
  EXPECT_THAT(error_of([&] {
                data::Dataset(corpus(4), {0, 4}, {4});
              }),
              HasSubstr("4 tokens are too few"));
}

}  // namespace
}  // namespace braid::test
