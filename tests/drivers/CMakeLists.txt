ferry_add_test(drivers_test NO_CTEST
  SOURCES batches.c events.c main.c pacing.c program.c queues.c steps.c streams.c
          ../conformance/rig.c ../conformance/stall.c ../conformance/value.c
  LIBRARIES ferry ferry_standin Threads::Threads)
ferry_add_standin_test(drivers_test PERSONALITIES cuda-12.0 cuda-13.0 hip-6.3 hip-7.0)
ferry_add_standin_test(drivers_test PERSONALITIES cuda-13.0 SUFFIX batches_off ARGUMENTS batches
                       ENVIRONMENT FERRY_BATCH_COPIES=0)
