# cmake -DPAGE=page.md -DOUTPUT=program.c -P extract.cmake
#
# Joins the C blocks of a page into one program.
file(READ ${PAGE} rest)
set(program "")
set(opening "\n```c\n")
string(LENGTH "${opening}" opening_length)
string(FIND "${rest}" "${opening}" start)
while(start GREATER_EQUAL 0)
  math(EXPR start "${start} + ${opening_length}")
  string(SUBSTRING "${rest}" ${start} -1 rest)
  string(FIND "${rest}" "```" end)
  string(SUBSTRING "${rest}" 0 ${end} block)
  string(APPEND program "${block}\n")
  string(FIND "${rest}" "${opening}" start)
endwhile()
file(WRITE ${OUTPUT} "${program}")
