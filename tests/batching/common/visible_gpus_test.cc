#include <gtest/gtest.h>

#include "batching/common/devices/open.h"

namespace gpussl {
namespace {

// A daemon that took these for a GPU that had failed to start would execute itself again and again.
TEST(VisibleGpusTest, AListWhoseFirstEntryNamesNoGpuHidesThemAll) {
  for (const char* list : {"", " ", "-1", "-1,0", "none", "NoDevFiles"}) {
    EXPECT_TRUE(HidesEveryGpu(list)) << list;
  }
  for (const char* list : {"0", " 1,0", "2,-1", "GPU-8932f937", "MIG-8932f937"}) {
    EXPECT_FALSE(HidesEveryGpu(list)) << list;
  }
  EXPECT_FALSE(HidesEveryGpu(nullptr));
}

}  // namespace
}  // namespace gpussl
