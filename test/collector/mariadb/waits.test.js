import { describe } from 'vitest';
import { testEveryWait } from '../../support/mariadb-waits.js';

describe.for(['default settings', 'the instrument'])('with %s', testEveryWait);
