import { constants, setPriority } from 'node:os';

// These tests only compute, so they take what the timed tests beside them leave.
setPriority(constants.priority.PRIORITY_LOW);
