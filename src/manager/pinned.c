// The public calls on a manager's pinned pool.
#include "base/sized.h"
#include "manager/nodes.h"

ferry_error *ferry_pinned_acquire(ferry_manager *manager, size_t bytes, ferry_block **out_block) {
  FY_REQUIRE(manager);
  FY_REQUIRE(out_block);
  FY_TRY(fy_fork_check());
  return fy_pool_acquire(manager->pinned, bytes, FY_POOL_MAY_GROW | FY_POOL_MAY_FALL_BACK,
                         out_block);
}

ferry_error *ferry_pinned_acquire_near(ferry_device *device, size_t bytes,
                                       ferry_block **out_block) {
  FY_REQUIRE(device);
  FY_REQUIRE(out_block);
  FY_TRY(fy_fork_check());
  return fy_pinned_acquire(device, bytes, out_block);
}

ferry_error *ferry_pinned_reserve(ferry_manager *manager, size_t bytes) {
  FY_REQUIRE(manager);
  FY_TRY(fy_fork_check());
  return fy_nodes_reserve(manager, bytes);
}

ferry_error *ferry_pinned_get_stats(ferry_manager *manager, ferry_pinned_stats *out_stats) {
  FY_REQUIRE(manager);
  FY_REQUIRE(out_stats);
  FY_TRY(fy_fork_check());
  ferry_pinned_stats stats;
  fy_pool_get_stats(manager->pinned, &stats);
  stats.registered_bytes = atomic_load(&manager->registered_bytes);
  return fy_sized_write("ferry_pinned_stats", out_stats, &stats, sizeof stats);
}

ferry_block *fy_pinned_retain_at(ferry_manager *manager, const void *address) {
  return fy_pool_retain_at(manager->pinned, address);
}
