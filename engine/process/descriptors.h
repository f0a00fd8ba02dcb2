/* For a forked process that runs no other program, and so has all of rcap's descriptors. */
#ifndef RCAP_ENGINE_PROCESS_DESCRIPTORS_H
#define RCAP_ENGINE_PROCESS_DESCRIPTORS_H

/* Closes the close-on-exec descriptors, but for one. */
void close_as_exec_would(int kept_fd);

#endif
