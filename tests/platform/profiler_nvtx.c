// A stand-in for an NVTX profiler, written against the toolkit's headers. It insists on every
// table and fills every slot.
#include <stdlib.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "platform/profiler.h"

PROFILER_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export) {
  const NvtxExportTableVersionInfo *info = get_export(NVTX_ETID_VERSIONINFO);
  const NvtxExportTableCallbacks *callbacks = get_export(NVTX_ETID_CALLBACKS);
  if (info->struct_size < sizeof *info || callbacks->struct_size < sizeof *callbacks ||
      info->version != NVTX_VERSION || get_export(NVTX_ETID_SIZE) != NULL ||
      callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_SIZE, NULL, NULL)) {
    return 0;
  }
  info->SetInjectionNvtxVersion(NVTX_VERSION);

  NvtxFunctionTable table = NULL;
  for (unsigned module = NVTX_CB_MODULE_SIZE - 1; module >= NVTX_CB_MODULE_CORE; module--) {
    unsigned size = 0;
    if (!callbacks->GetModuleFunctionTable(module, &table, &size) || table[size] != NULL) {
      return 0;
    }
    for (unsigned slot = 1; slot < size; slot++) {
      *table[slot] = abort;
    }
  }
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)profiler_push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)profiler_pop;
  return 1;
}
