# The vendors' headers, which only tests use. Defines ferry_cuda_headers and ferry_hip_headers, each
# only where its headers are found. FERRY_CUDA_INCLUDE_DIR and FERRY_HIP_INCLUDE_DIR, in the cache
# or the environment, name the folders that hold cuda.h and hip/.
include_guard(GLOBAL)

find_path(FERRY_CUDA_INCLUDE_DIR cudaTypedefs.h
          HINTS ENV FERRY_CUDA_INCLUDE_DIR ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME
                ENV CUDA_PATH
          PATHS /usr/local/cuda /opt/cuda
          PATH_SUFFIXES include
          DOC "The folder that holds cuda.h and cudaTypedefs.h")
if(EXISTS "${FERRY_CUDA_INCLUDE_DIR}/cuda.h")
  add_library(ferry_cuda_headers INTERFACE)
  target_include_directories(ferry_cuda_headers SYSTEM INTERFACE ${FERRY_CUDA_INCLUDE_DIR})
endif()

find_path(FERRY_HIP_INCLUDE_DIR hip/hip_runtime_api.h
          HINTS ENV FERRY_HIP_INCLUDE_DIR ENV ROCM_PATH ENV HIP_PATH
          PATHS /opt/rocm
          PATH_SUFFIXES include
          DOC "The folder that holds hip/hip_runtime_api.h")
if(EXISTS "${FERRY_HIP_INCLUDE_DIR}/hip/hip_runtime_api.h")
  add_library(ferry_hip_headers INTERFACE)
  target_include_directories(ferry_hip_headers SYSTEM INTERFACE ${FERRY_HIP_INCLUDE_DIR})
  target_compile_definitions(ferry_hip_headers INTERFACE __HIP_PLATFORM_AMD__)
endif()
