#include "peers.h"

#include <string>

#include "calls.h"
#include "tensorflow/c/c_api.h"

namespace ferry::peers {
namespace {

thread_local std::string last_message;

} // namespace

const char *MessageOf(const absl::Status &status) {
  if (status.ok()) {
    return nullptr;
  }
  last_message = status.ToString();
  return last_message.c_str();
}

extern "C" const xla_peers xla_peers_exported = {
    TF_Version, CreateTranspose, ExecuteTranspose, DestroyTranspose, Pack,
    Unpack,     CreateTransfer,  Source,           Destination,      Upload,
    Download,   CountElements,   DestroyTransfer,
};

} // namespace ferry::peers
