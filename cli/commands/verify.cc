#include "server/store/verify.h"

#include "cli/command.h"

namespace fedagg::cli {
namespace {

Result<std::string> ParseHash(std::string_view text) {
  std::string hash = LowerCase(Trim(text));
  if (hash.size() == 64 && hash.find_first_not_of("0123456789abcdef") == hash.npos) return hash;
  return Fail("'{}' is not 64 hexadecimal digits", Truncate(text, 80));
}

class VerifyCommand final : public Command {
 public:
  Help help() const override {
    return {.name = "verify",
            .summary = "Check that a run's records and models are as they were written",
            .example = "fedagg verify run1",
            .files = "The run folder",
            .files_name = "RUN"};
  }

  std::vector<Flag> Flags() override {
    return {{"hash", "HASH", "The last hash, as the server printed it or a client received it",
             Into(hash_, ParseHash)}};
  }

  void SetFiles(const std::vector<std::string>& words) override { folders_ = words; }

  Status Prepare() override {
    if (folders_.size() != 1) return Fail("name one run by its folder: fedagg verify run1");
    std::error_code error;
    if (std::filesystem::is_directory(folders_.front(), error)) return {};
    return Fail("{} is not a folder", folders_.front());
  }

  Status Run() override {
    const Verified verified = FEDAGG_TRY(VerifyRunFolder(folders_.front(), hash_));
    std::string text = fmt::format(
        "{}, {} and {} are as they were written\n", Pluralize(verified.starts, "start"),
        Pluralize(verified.records, "record"), Pluralize(verified.models, "model file"));
    for (const std::string& remark : verified.remarks) text += remark + '\n';
    return PrintOrFail(
        fmt::format("{}the last hash is {}{}\n", text, verified.last_hash,
                    hash_ ? ", as expected" : "; compare it with one that you kept"));
  }

 private:
  std::vector<std::string> folders_;
  std::optional<std::string> hash_;
};

}  // namespace

std::unique_ptr<Command> MakeVerifyCommand() { return std::make_unique<VerifyCommand>(); }

}  // namespace fedagg::cli
