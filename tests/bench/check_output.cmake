# Runs every benchmark of ${BENCH} briefly, and reads its JSON as a program would.
execute_process(COMMAND ${BENCH} --quick --json --platform host OUTPUT_VARIABLE output
                COMMAND_ERROR_IS_FATAL ANY)
set(index 0)
foreach(expected IN ITEMS transfer readback algorithms relayout packing host pool queue scaling
                          trees queued duplex devices pinning cold)
  string(JSON document GET "${output}" ${index})
  string(JSON name GET "${document}" benchmark)
  if(NOT name STREQUAL expected)
    message(FATAL_ERROR "document ${index} is for ${name}, and not for ${expected}")
  endif()
  # Each of these fails if what it asks for is missing.
  string(JSON value GET "${document}" hardware cpu)
  string(JSON targets GET "${document}" targets)
  set(fields case subject median_ns p99_ns cpu_ns bytes)
  if(name STREQUAL queued) # Its clock is the device's.
    list(REMOVE_ITEM fields cpu_ns)
  elseif(name STREQUAL pinning AND document MATCHES "too little memory can be pinned")
    set(fields "")
  endif()
  foreach(field IN LISTS fields)
    string(JSON value GET "${document}" rows 0 ${field})
  endforeach()
  if(name MATCHES "^(transfer|host)$" AND targets MATCHES "XLA|raw")
    message(FATAL_ERROR "${name} gives a verdict that means nothing on the host: ${targets}")
  endif()
  math(EXPR index "${index} + 1")
endforeach()

function(expect status pattern)
  execute_process(COMMAND ${BENCH} ${ARGN} RESULT_VARIABLE actual OUTPUT_VARIABLE text
                  ERROR_VARIABLE text)
  if(NOT actual EQUAL status OR NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "ferry-bench ${ARGN} ended with ${actual} and said:\n${text}")
  endif()
endfunction()

expect(0 "median +p99.*no DMA is involved" readback --quick --platform host)
expect(2 "no benchmark \"tranfer\".*usage" tranfer)
expect(2 "no option \"--fast\"" --fast)
expect(2 "no platform \"tpu\"" --platform tpu)
expect(2 "no platform \"\"" --platform)
expect(0 "CPU.*upload 3 B.*download 5 KiB.*upload 1 MiB" transfer --sizes 3,5k,1MiB --quick
       --platform host)
expect(0 "upload 2 leaves of 64 KiB.*staged download 2 mixed leaves in 128 KiB" trees --sizes 128K
       --quick --platform host)
foreach(list IN ITEMS 0 -1 4, 4,,8 4T 4Ki 99999999999999999999 17179869184G)
  expect(2 "no list of sizes \"${list}\"" --sizes ${list})
endforeach()
expect(2 "no list of sizes \"\"" --sizes)
expect(2 "no device \"first\"" --device first)
expect(2 "no device \"-1\"" --device -1)
expect(1 "no host device 3" transfer --platform host --device 3)
expect(0 "upload 3 B.*upload 5 B" transfer --sizes=3,5 --quick --platform=host --device=0)
expect(1 "no host device 3" transfer --platform=host --device=3)
expect(2 "no list of sizes \"\"" --sizes= 4)
expect(2 "no option \"--sizes4\"" --sizes4)
expect(0 "1 B is too small for a tree" trees --sizes 1 --quick --platform host)
foreach(name IN ITEMS readback algorithms)
  expect(0 "ignores --sizes" ${name} --sizes 4 --quick --platform host)
endforeach()
# A quick run gives its ratios with no verdict before them.
expect(0 "\n +upload 2 leaves of 64 KiB +[0-9.]+x the speed" trees --sizes 128K --quick
       --platform host)
