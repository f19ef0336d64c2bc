// Keeps threads out of a GPU driver while the process exits. The driver tears itself down in exit
// handlers, when ferry's threads may still be running, and a call from then on is undefined.
#ifndef FY_PLATFORM_EXIT_GATE_H
#define FY_PLATFORM_EXIT_GATE_H

#include <stdbool.h>

// Makes exit close the gate. Exit handlers run in reverse, so call this after any driver call that
// may have registered one. False if memory ran out.
bool fy_exit_gate_install(void);

// False once the gate has closed. After true, call fy_exit_gate_leave.
bool fy_exit_gate_enter(void);
void fy_exit_gate_leave(void);

// Exit waits only briefly for the threads inside the gate, since one may be waiting for a stream
// that never finishes. Once this is true, even those threads must start no driver call.
bool fy_exit_gate_has_expired(void);

#endif
