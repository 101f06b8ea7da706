#include "core/backend/loader.h"

#include "tests/support/matchers.h"

// tests/e2e/test_backends.py tests the fallback to the CPU, and finding the module beside the
// program.
namespace fedagg {
namespace {

TEST(Loader, RefusesAModuleOfAnotherVersion) {
  EXPECT_THAT(LoadBackendModule(OUTDATED_MODULE),
              FailsWith("is version 0.0.1/0, but this program"));
}

TEST(Loader, RefusesWhatIsNoModule) {
  EXPECT_THAT(LoadBackendModule(STAND_IN_DRIVER), FailsWith("no function FedaggBackendModule"));
  EXPECT_THAT(LoadBackendModule(FIXTURES "/run-v1/clients.json"), FailsWith("does not load"));
}

}  // namespace
}  // namespace fedagg
