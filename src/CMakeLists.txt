# A module uses only those before it.
set(modules base shape layout queue platform pinned transfer infeed outfeed)
foreach(module IN LISTS modules)
  add_subdirectory(${module})
endforeach()
