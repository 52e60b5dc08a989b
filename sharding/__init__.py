"""How tests are run: the plan, the scheduler, the warm server and its workers."""
