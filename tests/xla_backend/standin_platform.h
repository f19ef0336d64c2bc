// An XLA platform over a stand-in driver, under the CUDA or ROCm platform ID.
//
// Its streams wrap the stand-in's and give out their handles, as XLA's GPU streams do. Their own
// copies and callbacks, which only XLA's manager uses, wait for the stream and then act at once.
#ifndef FERRY_TESTS_XLA_BACKEND_STANDIN_PLATFORM_H
#define FERRY_TESTS_XLA_BACKEND_STANDIN_PLATFORM_H

#include <memory>

#include "standin/standin.h"
#include "xla/stream_executor/platform.h"
#include "xla/stream_executor/stream.h"

namespace ferry::test {

std::unique_ptr<stream_executor::Platform> MakeStandinPlatform(const standin_controls *driver,
                                                               stream_executor::Platform::Id id);

// Changes what one of that platform's streams says of itself.
void FailStream(stream_executor::Stream *stream);
void HideNativeHandle(stream_executor::Stream *stream);

} // namespace ferry::test

#endif
