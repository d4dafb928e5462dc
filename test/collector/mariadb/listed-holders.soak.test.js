import { describe } from 'vitest';
import { testEveryWait } from '../../support/mariadb-waits.js';

describe.for(['the instrument', 'the plugin'])('with %s', testEveryWait);
