// The end-to-end tests check files that NumPy and the safetensors package themselves write and
// read.

#include "core/model_files/model_file.h"

#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

SealedModel Sample() {
  return MakeModel({{{DType::kBF16, {3}}, {1, -2, 0.5}, "z/weight"},
                    {{DType::kI64, {}}, {7}, "größe"},
                    {{DType::kF32, {0, 3}}, {}, "empty"},
                    {{DType::kF64, {2, 50}}, Values(100, 0.1), "a"}});
}

bool HoldsSampleValues(const ModelFile& file) {
  return std::ranges::equal(file.tensors.values, TensorViews::Of(*Sample()).values, {}, AsText,
                            AsText);
}

TEST(ModelFile, ReadsWhatItWroteAndCopiesOnlyWhatIsCompressed) {
  const TemporaryFolder folder;
  for (const auto& [name, compress] :
       {std::pair("a.safetensors", false), {"a.npz", false}, {"b.npz", true}}) {
    ASSERT_THAT(WriteModelFile(folder.path() / name, TensorViews::Of(*Sample()), compress), IsOk());
    const auto file = ModelFile::Open(folder.path() / name);
    ASSERT_THAT(file, IsOk());
    EXPECT_TRUE(std::ranges::equal(file->tensors.schema->tensors(), Sample()->schema().tensors()));
    EXPECT_TRUE(HoldsSampleValues(*file)) << name;
    EXPECT_EQ(file->tensors.converted.empty(), !compress);
  }
}

// Zip's checksums do not cover the members' names. A damaged name is found later, when the files'
// tensors are matched.
TEST(ModelFile, NoDamageToAnArchiveChangesAValueUnseen) {
  const TemporaryFolder folder;
  for (const bool compress : {false, true}) {
    ASSERT_THAT(WriteModelFile(folder.path() / "a.npz", TensorViews::Of(*Sample()), compress),
                IsOk());
    const std::string whole = Contents(folder.path() / "a.npz");
    size_t refused = 0;
    for (size_t i = 0; i < whole.size(); ++i) {
      EXPECT_FALSE(ModelFile::Open(folder.Write("cut", whole.substr(0, i))).ok()) << i;
      std::string damaged = whole;
      damaged[i] = static_cast<char>(damaged[i] ^ 0x41);
      const auto file = ModelFile::Open(folder.Write("damaged", damaged));
      refused += file.ok() ? 0 : 1;
      EXPECT_TRUE(!file.ok() || HoldsSampleValues(*file)) << i;
    }
    EXPECT_GT(refused, whole.size() / 2);
  }
}

}  // namespace
}  // namespace fedagg
