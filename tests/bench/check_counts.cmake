# Holds the rows of ${BENCH} to what their names say, by a stand-in driver's counts.

function(run)
  execute_process(COMMAND ${BENCH} --quick --json --platform ${PLATFORM} ${ARGN}
                  OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

# The arguments after the subject are pairs of a count's name and its value.
function(expect case subject)
  if(NOT output MATCHES "\"case\": \"${case}\", \"subject\": \"${subject}\",[^{]*({[^}]*})")
    message(FATAL_ERROR "there is no row for ${case} by ${subject} in:\n${output}")
  endif()
  set(counts "${CMAKE_MATCH_1}")
  while(ARGN)
    list(POP_FRONT ARGN name expected)
    string(JSON actual GET "${counts}" ${name})
    if(NOT actual EQUAL expected)
      message(FATAL_ERROR "${case} by ${subject} should have ${expected} ${name}: ${counts}")
    endif()
  endwhile()
endfunction()

run(queued --sizes 4K)
expect("upload 4 KiB" "ferry pinned" host_copied_bytes 4096)
if(NOT output MATCHES "Below 16 KiB ferry stages")
  message(FATAL_ERROR "queued does not say that its small copies are staged:\n${output}")
endif()

run(transfer --sizes 64K --device 1)
string(JSON address GET "${output}" 0 hardware pci_address)
if(NOT address STREQUAL "0000:b1:00.0")
  message(FATAL_ERROR "--device 1 chose the device at ${address}")
endif()
foreach(case IN ITEMS "upload 64 KiB" "download 64 KiB")
  # A copy and a wait, with nothing of ferry's around them.
  expect(${case} "raw pinned" calls 2 host_copied_bytes 0)
  expect(${case} "raw pageable" calls 2 host_copied_bytes 65536)
  expect(${case} "ferry registered" bus_bytes 65536 host_copied_bytes 0)
endforeach()

run(queued --sizes 64K) # Sixteen copies share one wait.
expect("upload 64 KiB" "raw pinned" submissions 1 waits 0.0625 bus_bytes 65536)
expect("download 64 KiB" "ferry pinned" bus_bytes 65536 host_copied_bytes 0)

run(duplex devices pinning --sizes 64K)
expect("both ways, 64 KiB each" "ferry pinned" bus_bytes 131072 host_copied_bytes 0)
expect("upload 64 KiB each, 2 devices" "raw pinned" calls 4 bus_bytes 131072)
expect("allocate and free 64 KiB" "ferry, empty pool" allocations 1)
expect("reuse 64 KiB" "ferry, warm pool" allocations 0)
expect("upload once 64 KiB" "ferry, registering" allocations 1 host_copied_bytes 0)

# However few calls queue them, each member of a batch is a copy.
run(readback)
expect("16 leaves" "ferry pinned" copies 16)
