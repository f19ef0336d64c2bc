// Puts a PJRT client together from its classes, as XLA's GPU client does. The benchmark shares
// this.
#ifndef FERRY_TESTS_XLA_BACKEND_PJRT_ASSEMBLE_H
#define FERRY_TESTS_XLA_BACKEND_PJRT_ASSEMBLE_H

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "xla/backends/cpu/target_machine_options.h"
#include "xla/client/client_library.h"
#include "xla/debug_options_flags.h"
#include "xla/pjrt/host_memory_spaces.h"
#include "xla/pjrt/plugin/xla_cpu/cpu_topology_description.h"
#include "xla/pjrt/se/pjrt_stream_executor_client.h"
#include "xla/stream_executor/stream_executor_address_allocator.h"

namespace ferry::test {

using AnyClient = std::unique_ptr<xla::PjRtStreamExecutorClient>;
using Executors = std::vector<stream_executor::StreamExecutor *>;
using DeviceStates = std::vector<std::unique_ptr<xla::LocalDeviceState>>;
using DeviceAllocator = std::unique_ptr<stream_executor::DeviceAddressAllocator>;
using HostAllocator = std::unique_ptr<xla::HostMemoryAllocator>;

// A client only compiles with its LocalClient, so the host's serves any platform.
inline DeviceStates StatesOf(const Executors &executors, bool as_on_a_gpu) {
  DeviceStates states;
  for (stream_executor::StreamExecutor *executor : executors) {
    states.push_back(std::make_unique<xla::LocalDeviceState>(
        executor, xla::ClientLibrary::LocalClientOrDie(),
        as_on_a_gpu ? xla::LocalDeviceState::kComputeSynchronized
                    : xla::LocalDeviceState::kSynchronous,
        /*max_inflight_computations=*/32, /*allow_event_reuse=*/as_on_a_gpu,
        /*use_callback_stream=*/as_on_a_gpu));
  }
  return states;
}

inline DeviceAllocator DeviceAllocatorOf(const Executors &executors) {
  return std::make_unique<stream_executor::StreamExecutorAddressAllocator>(
      executors.front()->GetPlatform(), executors);
}

// Each device gets its own memory, and pinned_host.
template <typename Client>
AnyClient Assemble(std::shared_ptr<const xla::PjRtTopologyDescription> topology,
                   std::unique_ptr<xla::PjRtRawClient> raw_client, int device_count) {
  const std::string name(topology->platform_name());
  const int kind = topology->GetMemorySpaceKindIds().front();
  auto client = std::make_unique<Client>(topology->platform_id(), name, "", /*process_index=*/0,
                                         topology, std::move(raw_client), /*kv_store=*/nullptr);
  std::vector<std::unique_ptr<xla::PjRtDevice>> devices;
  std::vector<std::unique_ptr<xla::PjRtMemorySpace>> spaces;
  for (int id = 0; id < device_count; id++) {
    auto device = std::make_unique<xla::PjRtStreamExecutorDevice>(id, true, id, 0, 0, 0, name);
    device->SetClient(client.get());
    spaces.push_back(
        std::make_unique<xla::PjRtStreamExecutorMemorySpace>(id, device.get(), "device", kind));
    device->AttachMemorySpace(spaces.back().get(), /*is_default=*/true);
    spaces.push_back(std::make_unique<xla::PinnedHostMemorySpace>(device_count + id, device.get()));
    device->AttachMemorySpace(spaces.back().get());
    devices.push_back(std::move(device));
  }
  client->AttachDevices(std::move(devices), std::move(spaces));
  return client;
}

// With `stages`, XLA's own copies pass through the host allocator's memory, as they do on a GPU.
template <typename Client, typename RawClient>
AnyClient AssembleOnHost(const Executors &executors, DeviceAllocator device_allocator,
                         HostAllocator allocator, bool stages) {
  const auto count = static_cast<int>(executors.size());
  std::vector<xla::CpuTopology::CpuDevice> cpus(count);
  for (int id = 0; id < count; id++) {
    cpus[id] = {0, id};
  }
  const xla::cpu::TargetMachineOptions machine(xla::GetDebugOptionsFromFlags());
  return Assemble<Client>(
      std::make_shared<xla::CpuTopologyDescription>(xla::CpuId(), xla::CpuName(), "",
                                                    xla::CpuTopology(std::move(cpus), machine)),
      std::make_unique<RawClient>(StatesOf(executors, false), std::move(device_allocator),
                                  xla::ClientLibrary::LocalClientOrDie(), std::move(allocator),
                                  stages, /*async_work_runner=*/nullptr, executors.front()),
      count);
}

} // namespace ferry::test

#endif
