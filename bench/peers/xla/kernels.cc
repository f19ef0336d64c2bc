// XLA's transposing and packing.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/synchronization/blocking_counter.h"
#include "calls.h"
#include "xla/pjrt/transpose.h"
#include "xla/tsl/platform/env.h"
#include "xla/tsl/platform/threadpool.h"
#include "xla/util.h"

struct xla_peer_transpose {
  struct Slice {
    std::unique_ptr<xla::TransposePlan> plan;
    int64_t input_offset;
    int64_t output_offset;
  };
  std::vector<Slice> slices; // One for each thread.
  std::optional<tsl::thread::ThreadPool> helpers;
};

namespace ferry::peers {
namespace {

size_t PackedBytes(int bits, size_t count) {
  return xla::CeilOfRatio<size_t>(count, 8 / bits);
}

} // namespace

// A plan that is asked for threads takes only one for each 64 MiB, so most arrays would get no
// help. Instead each thread has a plan of its own, for a slice of the output's most major axis.
const char *CreateTranspose(size_t element_bytes, size_t rank, const int64_t *dims,
                            const int64_t *permutation, int threads,
                            xla_peer_transpose **out_plan) {
  std::vector<int64_t> strides(rank);
  auto bytes = static_cast<int64_t>(element_bytes);
  for (size_t i = rank; i-- > 0; bytes *= dims[i]) {
    strides[i] = bytes;
  }
  const int64_t axis = permutation[0];
  const int64_t slices = std::min<int64_t>(threads, dims[axis]);
  std::vector<int64_t> slice_dims(dims, dims + rank);
  xla::TransposePlan::Options options;
  options.elem_size_in_bytes = element_bytes;
  options.dims = slice_dims;
  options.permutation = {permutation, rank};
  options.input_striding = xla::TransposePlan::Striding{strides};

  auto transpose = std::make_unique<xla_peer_transpose>();
  for (int64_t i = 0; i < slices; i++) {
    const int64_t first = dims[axis] * i / slices;
    slice_dims[axis] = dims[axis] * (i + 1) / slices - first;
    auto plan = xla::TransposePlan::Create(options);
    if (!plan.ok()) {
      return MessageOf(plan.status());
    }
    transpose->slices.push_back(
        {*std::move(plan), first * strides[axis], first * (bytes / dims[axis])});
  }
  if (slices > 1) {
    transpose->helpers.emplace(tsl::Env::Default(), "transpose", slices - 1);
  }
  *out_plan = transpose.release();
  return nullptr;
}

void ExecuteTranspose(xla_peer_transpose *transpose, const void *input, void *output) {
  absl::BlockingCounter unfinished(static_cast<int>(transpose->slices.size()));
  auto execute = [&](const xla_peer_transpose::Slice &slice) {
    slice.plan->Execute(static_cast<const char *>(input) + slice.input_offset,
                        static_cast<char *>(output) + slice.output_offset);
    unfinished.DecrementCount();
  };
  for (size_t i = 1; i < transpose->slices.size(); i++) {
    transpose->helpers->Schedule([&, i] { execute(transpose->slices[i]); });
  }
  execute(transpose->slices.front());
  unfinished.Wait();
}

void DestroyTranspose(xla_peer_transpose *transpose) {
  delete transpose;
}

void Pack(int bits, const void *elements, size_t count, void *packed) {
  xla::PackIntN(bits, {static_cast<const char *>(elements), count},
                {static_cast<char *>(packed), PackedBytes(bits, count)});
}

void Unpack(int bits, const void *packed, size_t count, void *elements) {
  xla::UnpackIntN(bits, {static_cast<const char *>(packed), PackedBytes(bits, count)},
                  {static_cast<char *>(elements), count});
}

} // namespace ferry::peers
