import { describe } from 'vitest';
import { testRarerWaits } from '../../support/mariadb-waits.js';
import { SET_UPS } from '../../support/mariadb.js';

describe.for(Object.keys(SET_UPS))('with %s', testRarerWaits);
