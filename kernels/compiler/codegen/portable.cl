// Plain OpenCL 1.2: each phase is a launch, and each tile a work group.

#define TASK static void
#define TASK_PARAMETERS const int tile, local float *scratch
#define TASK_ARGUMENTS(tile, tiles_before_phase) tile, scratch
#define UNALIASED
#define AWAIT_INPUTS()
