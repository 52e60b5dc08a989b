"""Running a test's samples, and what a check can say of one."""
