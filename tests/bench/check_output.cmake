# Runs every benchmark of ${BENCH} briefly, and reads its JSON as a program would.
execute_process(COMMAND ${BENCH} --quick --json --platform host OUTPUT_VARIABLE output
                COMMAND_ERROR_IS_FATAL ANY)
set(index 0)
foreach(expected IN ITEMS transfer readback algorithms relayout packing host pool queue scaling
                          trees)
  string(JSON document GET "${output}" ${index})
  string(JSON name GET "${document}" benchmark)
  if(NOT name STREQUAL expected)
    message(FATAL_ERROR "document ${index} is for ${name}, and not for ${expected}")
  endif()
  # Each of these fails if what it asks for is missing.
  string(JSON value GET "${document}" hardware cpu)
  string(JSON value LENGTH "${document}" targets)
  foreach(field IN ITEMS case subject median_ns p99_ns cpu_ns bytes)
    string(JSON value GET "${document}" rows 0 ${field})
  endforeach()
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
