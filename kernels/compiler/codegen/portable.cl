// Plain OpenCL 1.2: each phase is a launch, and each tile a work group.

#define TASK static void
#define TASK_PARAMETERS const int round_number, local float *scratch
#define TASK_ARGUMENTS(phase_start) round_number, scratch
#define UNALIASED
#define AWAIT_INPUTS()
